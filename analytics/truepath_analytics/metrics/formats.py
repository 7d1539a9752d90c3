"""Samples as Prometheus text, as a remote-write request and as an OTLP request."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_CUMULATIVE,
    DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK,
)
from prometheus_client.core import Metric as Family
from prometheus_client.exposition import generate_latest

from truepath_analytics.metrics.catalogue import Metric, Sample
from truepath_collector.protobuf import number_field, text_field

TEXT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STALE = struct.pack("<Q", 0x7FF0000000000002)  # the NaN that tells Prometheus that a series has ended


@dataclass(frozen=True, slots=True)
class Push:
    samples: Sequence[Sample]
    ended: Sequence[Sample]  # series that the last push had and this one has not
    instance: str
    started: float
    now: float


@dataclass(frozen=True, slots=True)
class _Families:
    samples: Sequence[Sample]

    def collect(self) -> Iterator[Family]:
        for metric, samples in _by_metric(self.samples).items():
            family = Family(
                metric.name.removesuffix("_total"), metric.help, "counter" if metric.is_counter else "gauge"
            )
            for sample in samples:
                family.add_sample(metric.name, dict(sample.labels), sample.value)
            yield family


def as_text(samples: Sequence[Sample]) -> bytes:
    return generate_latest(_Families(samples))


def as_remote_write(push: Push) -> bytes:
    """A snappy-compressed prometheus.WriteRequest, version 1. Its three small messages need no generated code."""
    values = [(sample, struct.pack("<d", sample.value)) for sample in push.samples]
    time, series = number_field(2, int(push.now * 1000)), []
    for sample, value in [*values, *((sample, _STALE) for sample in push.ended)]:
        labels = sorted(
            [("__name__", sample.metric.name), ("job", "truepath"), ("instance", push.instance), *sample.labels]
        )
        pairs = [
            text_field(1, text_field(1, name.encode()) + text_field(2, text.encode())) for name, text in labels if text
        ]
        series.append(text_field(1, b"".join(pairs) + text_field(2, b"\x09" + value + time)))
    return bytes(pa.compress(b"".join(series), codec="snappy", asbytes=True))


def as_otlp(push: Push) -> bytes:
    request = ExportMetricsServiceRequest()
    resource = request.resource_metrics.add()
    for key, text in (("service.name", "truepath"), ("service.instance.id", push.instance)):
        resource.resource.attributes.add(key=key).value.string_value = text
    scope = resource.scope_metrics.add()
    scope.scope.name = "truepath"
    ended = set(push.ended)
    for metric, samples in _by_metric([*push.samples, *push.ended]).items():
        # With no unit, a backend keeps the name as it is, so one dashboard serves every route.
        message = scope.metrics.add(name=metric.name, description=metric.help)
        if metric.is_counter:
            message.sum.is_monotonic, message.sum.aggregation_temporality = True, AGGREGATION_TEMPORALITY_CUMULATIVE
        for sample in samples:
            point = (message.sum if metric.is_counter else message.gauge).data_points.add(as_double=sample.value)
            point.start_time_unix_nano, point.time_unix_nano = int(push.started * 1e9), int(push.now * 1e9)
            point.flags = DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK if sample in ended else 0
            for key, text in sample.labels:
                point.attributes.add(key=key).value.string_value = text
    return request.SerializeToString()


def _by_metric(samples: Sequence[Sample]) -> dict[Metric, list[Sample]]:
    grouped: dict[Metric, list[Sample]] = {}
    for sample in samples:
        grouped.setdefault(sample.metric, []).append(sample)
    return grouped
