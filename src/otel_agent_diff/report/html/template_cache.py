"""Cache the compiled templates between processes, because compiling them costs more than a small diff.

The cache is Jinja's default, a temporary directory that only the current user can access. It holds no trace data.
"""

from contextlib import suppress
from pathlib import Path
from typing import override

import jinja2
from jinja2.bccache import Bucket, FileSystemBytecodeCache


class _TemplateCache(FileSystemBytecodeCache):
    def __init__(self, settings_path: str) -> None:
        super().__init__()
        self._compiler_version = [Path(path).stat().st_ctime_ns for path in (jinja2.__file__, settings_path)]

    @override
    def get_source_checksum(self, source: str) -> str:
        """Cover Jinja and the settings too, because they determine the code that a template compiles to."""
        return super().get_source_checksum(f"{self._compiler_version}{source}")

    @override
    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(Exception):  # Unpickling a damaged file can raise anything. The template is then compiled.
            super().load_bytecode(bucket)

    @override
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def create_template_cache(settings_path: str) -> FileSystemBytecodeCache | None:
    """Return the cache for the environment that the module at `settings_path` configures, or None if unavailable."""
    try:
        return _TemplateCache(settings_path)
    except (OSError, RuntimeError):  # There is no temporary directory, or the cache directory belongs to another user.
        return None
