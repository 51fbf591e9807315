"""Whether spans are wanted. OpenTelemetry is an extra, and is loaded only then."""

import logging
import os
from typing import TYPE_CHECKING

from logos.store import Store

if TYPE_CHECKING:
    from logos.runtime.spans import Spans

logger = logging.getLogger("logos")


def setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def configured(store: Store) -> "Spans | None":
    """The variables may be meant for another program, so what stands in the way is a warning and not an error."""
    is_off = (
        os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    )
    if is_off or not setting("ENDPOINT"):
        return None
    if setting("PROTOCOL") == "grpc":
        logger.warning("No spans are sent, since Logos speaks OTLP over HTTP. Use the collector's HTTP port.")
        return None
    try:
        from logos.runtime.spans import Spans
    except ImportError:
        logger.warning("No spans are sent, since OpenTelemetry is not installed. Install Logos with its extra `otel`.")
        return None
    return Spans(store)
