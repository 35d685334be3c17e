"""Name, find and write baseline files.

A case has one card per accepted step sequence: `STEM.json`, `STEM.2.json` and so on. `update` selects the cards.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import count
from pathlib import Path

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.files import slugify_label, write_card

_MAX_SLUG_LENGTH = 60
_WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)\d")
_BASELINE_FILE_NAME = re.compile(r"(?P<stem>[a-z0-9_-]+)(?:\.\d+)?\.jsonl?")


def build_file_stem(label: str) -> str:
    """Build a file stem that is valid and unique to `label` on any file system, including case-insensitive ones.

    If `label` is not such a stem itself, the result is its slug followed by its digest.
    """
    slug = slugify_label(label)[:_MAX_SLUG_LENGTH].rstrip("-")
    if slug and slug == label and not _WINDOWS_DEVICE_NAME.fullmatch(slug):
        return slug
    return f"{slug or 'case'}--{sha256(label.encode(errors='surrogatepass')).hexdigest()[:10]}"


def sort_baseline_paths(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` so that those of one stem are in numeric order."""
    return sorted(paths, key=lambda path: (len(path.name), path))


def find_baseline_files(directory: Path, suffix: str = ".json") -> dict[str, list[Path]]:
    """Return the baseline files in `directory` that have `suffix`, by stem, in numeric order."""
    paths_by_stem: dict[str, list[Path]] = {}
    for path in sort_baseline_paths(directory.glob(f"*{suffix}")):
        if match := _BASELINE_FILE_NAME.fullmatch(path.name):
            paths_by_stem.setdefault(match["stem"], []).append(path)
    return paths_by_stem


def generate_available_paths(directory: Path, stem: str) -> Iterator[Path]:
    """Yield the baseline paths for `stem` in `directory` that are available, in numeric order and without end."""
    paths = (directory / (f"{stem}.json" if number == 1 else f"{stem}.{number}.json") for number in count(1))
    return filter(is_path_available, paths)


def is_path_available(path: Path) -> bool:
    """Return whether `path` does not exist or is an empty file, which is a truncated card and may be overwritten."""
    return not path.stat().st_size if path.is_file() else not (path.exists() or path.is_symlink())


def save_baselines(
    cards: Sequence[RunCard], stale_paths: Sequence[Path], available_paths: Iterator[Path]
) -> list[Path]:
    """Write `cards` over `stale_paths` and then to `available_paths`, and return the path of each card.

    Each write is atomic, and the remaining `stale_paths` are removed only after all cards are written.
    """
    reusable_paths = [path for path in stale_paths if path.suffix == ".json"]
    output_paths = [reusable_paths.pop(0) if reusable_paths else next(available_paths) for _ in cards]
    try:
        for card, path in zip(cards, output_paths, strict=True):
            write_card(seal_card(card), path.parent, path.name)
        for path in set(stale_paths).difference(output_paths):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot update the baseline {path}: {error.strerror}.",
            f"check that {path.parent} is writable and has free space",
        ) from None
    return output_paths
