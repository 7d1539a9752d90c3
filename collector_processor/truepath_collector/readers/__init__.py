"""Trace files, transcripts and tables of steps, read as OTLP requests. docs/files.md describes the formats."""

from truepath_collector.readers.files import total_bytes
from truepath_collector.readers.options import ReadOptions
from truepath_collector.readers.reading import read

__all__ = ["ReadOptions", "read", "total_bytes"]
