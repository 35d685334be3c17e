"""Import OpenTelemetry's log modules under the names that the installed SDK uses.

From SDK 1.46 the modules are public, and their underscore-prefixed names emit deprecation warnings.
"""

from importlib import import_module
from importlib.util import find_spec

LOGS_MODULE_PREFIX = "" if find_spec("opentelemetry.sdk.logs") else "_"

logs_api = import_module(f"opentelemetry.{LOGS_MODULE_PREFIX}logs")
logs_sdk = import_module(f"opentelemetry.sdk.{LOGS_MODULE_PREFIX}logs")
