from truepath_console import options
from truepath_console.settings import DEFAULT_PORT, Settings, default_data


def serve(
    data: options.Data = None,
    templates: options.Templates = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = DEFAULT_PORT,
    grpc_port: options.GrpcPort = None,
    grace: options.Grace = 10,
    idle: options.Idle = 300,
    conventions: options.Conventions = None,
    mask_fields: options.MaskFields = None,
    mask_patterns: options.MaskPatterns = None,
    notify: options.Notify = None,
    public_url: options.PublicUrl = None,
    remote_write: options.RemoteWrite = None,
    otlp_metrics: options.OtlpMetrics = None,
    metrics_interval: options.MetricsInterval = 15,
    metrics_headers: options.MetricsHeaders = None,
) -> None:
    """Receive spans, score runs, raise alerts and serve the pages."""
    settings = Settings(
        data=data or default_data(),
        templates=templates,
        host=host,
        port=port,
        grpc_port=grpc_port,
        grace=grace,
        idle=idle,
        conventions=conventions or (),
        mask_fields=mask_fields or (),
        mask_patterns=mask_patterns or (),
        notify=notify or (),
        public_url=public_url,
        remote_write=remote_write,
        otlp_metrics=otlp_metrics,
        metrics_interval=metrics_interval,
        metrics_headers=metrics_headers or (),
    )
    from truepath_console.server import run_server

    run_server(settings)
