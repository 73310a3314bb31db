"""OpenTelemetry spans for runs, requests and tools. It needs the extra `otel`."""

import importlib.util

if not (importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.trace")):
    raise ModuleNotFoundError(
        'Tracing needs OpenTelemetry. In a clone of Lanework: pip install ".[otel]"', name="opentelemetry"
    )

from lanework.runtime.otel.tracing import Tracing

__all__ = ["Tracing"]
