"""Name the recordings that are derived from a recording or a trace."""

import os
import re
from itertools import count
from pathlib import Path
from typing import Literal

from otel_agent_diff.sources.files import STDIN_PATH, is_url

_SUFFIX_PATTERN = r"(?i)(?:\.(?:jsonl?|ndjson|pb|binpb))?(?:\.(?:gz|zstd?))?$"


def build_failed_path(path: Path) -> Path:
    """Return the path for a failed run that must not replace the recording at `path`. It holds the last such run."""
    stem, separator, suffixes = path.name.rpartition(".jsonl")
    return path.with_name(f"{stem}.failed{separator}{suffixes}" if separator else f"{path.name}.failed")


def build_derived_path(source: str | os.PathLike[str], label: Literal["fork", "calibrated"]) -> Path:
    """Return a path beside `source`, a file or a directory, at which no file exists.

    For stdin or a URL, the path is in the working directory.
    """
    path = Path("stdin" if source == STDIN_PATH else "trace" if is_url(source) else source)
    if path.name in ("", ".."):
        path = path.resolve()
    stem = re.sub(_SUFFIX_PATTERN, "", path.name)
    candidates = (path.parent / f"{stem}.{label}{f'-{number}' if number > 1 else ''}.jsonl" for number in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))
