# For the OpenTelemetry Collector's contrib distribution, 0.146 or later. It forwards traces to Truepath, and keeps
# them on disk while Truepath is away. Set TRUEPATH_ENDPOINT, and TRUEPATH_TOKEN to a send token.
# Add no sampler or filter that drops part of a run: from senders other than the decorators, that looks like a skipped step.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "localhost:4317"}
      http: {endpoint: "localhost:4318"}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 512}

exporters:
  otlp_http/truepath:
    endpoint: ${env:TRUEPATH_ENDPOINT}
    headers:
      Authorization: Bearer ${env:TRUEPATH_TOKEN}
    compression: zstd
    retry_on_failure: {max_elapsed_time: 0s}
    sending_queue: {storage: file_storage, queue_size: 100000}

extensions:
  file_storage: {directory: /var/lib/otelcol-contrib/queue, create_directory: true}

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/truepath]
