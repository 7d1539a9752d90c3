"""One catalogue of metrics, served on /metrics and pushed by remote write or OTLP."""
