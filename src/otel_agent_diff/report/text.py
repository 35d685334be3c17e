"""Escape, measure, truncate and wrap text for display."""

__lazy_modules__ = ["textwrap"]

import textwrap
from collections.abc import Sequence

# ASCII and the reports' own punctuation take one column per character. wcwidth takes about 20 ms to import, so it
# is imported only for other text, inside the functions: Python before 3.15 ignores `__lazy_modules__`.
_SINGLE_COLUMN_PUNCTUATION = dict.fromkeys(map(ord, "→·…×├│└─"))


def escape_control_characters(text: str) -> str:
    """Replace each non-printable character of `text`, such as ESC or a bidi mark, with its Python escape sequence."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if _is_single_column(text):
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def truncate_text(text: str, width: int) -> str:
    """Escape `text` and truncate it to `width` columns, ending with an ellipsis if anything was removed."""
    # The slice bounds the work on a long value. It allows for combining marks, which take no column.
    prefix = text[: 4 * max(width, 0) + 2]
    escaped = escape_control_characters(prefix)
    if len(prefix) == len(text) and get_display_width(escaped) <= width:
        return escaped
    end = max(width - 1, 0)
    if _is_single_column(escaped):
        return escaped[:end] + "…"
    import wcwidth

    return wcwidth.clip(escaped, 0, end, fillchar="") + "…"


def pad_text(text: str, width: int) -> str:
    """Escape `text` and truncate or pad it to exactly `width` columns."""
    text = truncate_text(text, width)
    return text + " " * (width - get_display_width(text))


def wrap_text(text: str, width: int) -> list[str]:
    """Escape `text` and split it into lines of at most `width` columns."""
    text = escape_control_characters(text)
    if _is_single_column(text):
        if 0 < len(line := text.rstrip(" ")) <= width:  # Most text fits, and needs no import of `textwrap`.
            return [line]
        return textwrap.wrap(text, width, break_on_hyphens=False)
    import wcwidth

    return wcwidth.wrap(text, width, break_on_hyphens=False)


def format_name_list(names: Sequence[str], width: int) -> str:
    """Join as many `names` as fit in `width` columns, followed by the count of the omitted ones."""
    for count in range(min(len(names), width), 0, -1):
        suffix = f" +{len(names) - count:,} more" if count < len(names) else ""
        text = escape_control_characters(", ".join(name[:width] for name in names[:count]))
        if get_display_width(text + suffix) <= width or count == 1:
            return truncate_text(text, width - len(suffix)) + suffix
    return ""


def pluralize(count: int, noun: str) -> str:
    """Format `count` with `noun`, as in "1 step" and "1,200 steps"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _is_single_column(text: str) -> bool:
    return text.isascii() or text.translate(_SINGLE_COLUMN_PUNCTUATION).isascii()
