"""The one way in: OTLP receivers, file readers, span conventions and the ClickHouse store."""
