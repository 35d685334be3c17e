"""git diff for AI agent runs, on OpenTelemetry."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from otel_agent_diff.api import diff as diff
    from otel_agent_diff.card.model import RunCard as RunCard
    from otel_agent_diff.compare.model import Diff as Diff
    from otel_agent_diff.compare.model import Difference as Difference
    from otel_agent_diff.errors import InputError as InputError
    from otel_agent_diff.export import CardExporter as CardExporter
    from otel_agent_diff.export.files import FileCardExporter as FileCardExporter
    from otel_agent_diff.export.otlp import OTLPCardExporter as OTLPCardExporter
    from otel_agent_diff.policy.model import Policy as Policy
    from otel_agent_diff.population.model import Stats as Stats
    from otel_agent_diff.replay.context import ReplayError as ReplayError
    from otel_agent_diff.replay.context import recording as recording
    from otel_agent_diff.replay.context import replaying as replaying
    from otel_agent_diff.replay.tools.replayable import replayable as replayable
    from otel_agent_diff.sdk.content_stripping import ContentStrippingLogExporter as ContentStrippingLogExporter
    from otel_agent_diff.sdk.content_stripping import ContentStrippingSpanExporter as ContentStrippingSpanExporter
    from otel_agent_diff.sdk.context import run as run
    from otel_agent_diff.sdk.context import watch_files as watch_files
    from otel_agent_diff.sdk.context import watch_state as watch_state
    from otel_agent_diff.sdk.logs import RunCardLogHandler as RunCardLogHandler
    from otel_agent_diff.sdk.logs import RunCardLogProcessor as RunCardLogProcessor
    from otel_agent_diff.sdk.processor import RunCardProcessor as RunCardProcessor
    from otel_agent_diff.sources.loader import ReadOptions as ReadOptions
    from otel_agent_diff.stats_api import stats as stats
    from otel_agent_diff.suite.model import Suite as Suite

__version__ = "0.1.0"

# Python 3.13 ignores `__lazy_modules__`, and a host application must load only the modules of the names it imports.
_MODULE_BY_EXPORT = {
    "CardExporter": "export",
    "ContentStrippingLogExporter": "sdk.content_stripping",
    "ContentStrippingSpanExporter": "sdk.content_stripping",
    "Diff": "compare.model",
    "Difference": "compare.model",
    "FileCardExporter": "export.files",
    "InputError": "errors",
    "OTLPCardExporter": "export.otlp",
    "Policy": "policy.model",
    "ReadOptions": "sources.loader",
    "ReplayError": "replay.context",
    "RunCard": "card.model",
    "RunCardLogHandler": "sdk.logs",
    "RunCardLogProcessor": "sdk.logs",
    "RunCardProcessor": "sdk.processor",
    "Stats": "population.model",
    "Suite": "suite.model",
    "diff": "api",
    "recording": "replay.context",
    "replayable": "replay.tools.replayable",
    "replaying": "replay.context",
    "run": "sdk.context",
    "stats": "stats_api",
    "watch_files": "sdk.context",
    "watch_state": "sdk.context",
}

__all__ = list(_MODULE_BY_EXPORT)


def __getattr__(name: str) -> object:
    """Import the exported `name` on first use."""
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
