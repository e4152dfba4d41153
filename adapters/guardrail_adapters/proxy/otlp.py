"""OpenTelemetry providers for the proxy's own process, where the `OTEL_*` variables ask."""

import importlib
import os
import uuid
from collections.abc import Callable
from typing import Any

from guardrail import ConfigError, __version__

_INSTANCE = str(uuid.uuid4())
_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}


def is_exported(signal: str) -> bool:
    """Whether the environment asks for this signal, `TRACES` or `METRICS`, to be sent.

    The SDK would send to localhost by default; here nothing is sent unless it is asked for.
    """
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    chosen = os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower()
    if chosen not in ("", "none", "otlp"):
        raise ConfigError(f"OTEL_{signal}_EXPORTER should be otlp or none, got {chosen!r}")
    return chosen == "otlp" or (not chosen and bool(_setting(signal, "ENDPOINT")))


def install_providers() -> Callable[[], None]:
    """Start the exports that are asked for. Returns a function that flushes and stops them."""
    providers: list[Any] = []
    if is_exported("TRACES"):
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace import set_tracer_provider

        providers.append(TracerProvider(resource=_resource()))
        providers[-1].add_span_processor(BatchSpanProcessor(_exporter("TRACES")))
        set_tracer_provider(providers[-1])
    if is_exported("METRICS"):
        from opentelemetry.metrics import set_meter_provider
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        reader = PeriodicExportingMetricReader(_exporter("METRICS"))
        providers.append(MeterProvider([reader], _resource()))
        set_meter_provider(providers[-1])

    def shut_down() -> None:
        for provider in providers:
            provider.shutdown()

    return shut_down


def _setting(signal: str, name: str) -> str:
    own = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    shared = f"OTEL_EXPORTER_OTLP_{name}"
    return (os.environ.get(own) or os.environ.get(shared, "")).strip()


def _exporter(signal: str) -> Any:
    protocol = _setting(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in ("grpc", "http/protobuf"):
        raise ConfigError(f"the OTLP protocol should be http/protobuf or grpc, got {protocol!r}")
    transport = protocol.partition("/")[0]
    module, name = _EXPORTERS[signal]
    try:
        exporters = importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{transport}.{module}"
        )
    except ModuleNotFoundError:
        raise ConfigError(
            f"OTLP by {protocol} needs the package opentelemetry-exporter-otlp-proto-{transport}"
        ) from None
    return getattr(exporters, name)()


def _resource() -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    ours = Resource.create({"service.name": "guardrail", "service.version": __version__})
    # Each worker needs an id of its own, or their running totals would overwrite each other.
    worker = Resource({"service.instance.id": _INSTANCE})
    return ours.merge(OTELResourceDetector().detect()).merge(worker)
