"""OTLP/gRPC."""

from collections.abc import Sequence

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from truepath_collector.admission import parse_protobuf
from truepath_collector.compression import MAX_REQUEST_BYTES
from truepath_collector.errors import BadRequest, StoreUnavailable
from truepath_collector.receivers.intake import Intake

SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"


def grpc_server(intake: Intake, interceptors: Sequence[grpc.aio.ServerInterceptor] = ()) -> grpc.aio.Server:
    """A server with no port yet. Call it inside the event loop that is to run it."""

    async def export(body: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> ExportTraceServiceResponse:
        try:
            return await intake.store(lambda: parse_protobuf(body))
        except BadRequest as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except StoreUnavailable:
            # UNAVAILABLE also stands for overload: senders retry RESOURCE_EXHAUSTED only on special terms.
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The store is busy or unavailable. Try again.")

    method: grpc.RpcMethodHandler[bytes, ExportTraceServiceResponse] = grpc.unary_unary_rpc_method_handler(
        export, response_serializer=ExportTraceServiceResponse.SerializeToString
    )
    return grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(SERVICE, {"Export": method})],
        interceptors=interceptors,
        # Without so_reuseport=0, a second server would silently share the port.
        options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0)],
    )
