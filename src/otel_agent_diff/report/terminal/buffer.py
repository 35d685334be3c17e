"""Accumulate lines of styled text for a terminal.

`TextBuffer` escapes everything that is added to it, so a control character from a trace cannot reach the terminal.
"""

from __future__ import annotations

from otel_agent_diff.report.text import escape_control_characters, get_display_width, truncate_text, wrap_text

type TextSegment = str | tuple[str, str]  # Text, or text and a rich style definition.

DEFAULT_WIDTH = 100
LABEL_WIDTH = len("First divergence  ")

_ITEM_SEPARATOR = " · "


class TextBuffer:
    """Lines of styled text, laid out for `width` columns."""

    def __init__(self, width: int = DEFAULT_WIDTH) -> None:
        self.width = width
        self._lines: list[list[tuple[str, str]]] = []

    @property
    def height(self) -> int:
        return len(self._lines)

    def extend(self, other: TextBuffer) -> None:
        self._lines += other._lines

    def add_line(self, *segments: TextSegment, truncate: bool = True) -> None:
        """Add `segments` as one line. With `truncate`, the line is limited to the buffer's width."""
        line, remaining_width = [], self.width
        for segment in segments:
            text, style = (segment, "") if isinstance(segment, str) else segment
            if text and (remaining_width > 0 or not truncate):
                text = truncate_text(text, remaining_width) if truncate else escape_control_characters(text)
                remaining_width -= get_display_width(text)
                line.append((text, style))
        self._lines.append(line)

    def add_paragraph(self, label: str, text: str, label_style: str = "bold") -> None:
        """Add `text`, wrapped in the column to the right of `label`."""
        for line in wrap_text(text, self.width - LABEL_WIDTH):
            self.add_line((label.ljust(LABEL_WIDTH), label_style), line, truncate=False)
            label = ""

    def add_items(self, items: list[TextSegment], label: str = "") -> None:
        """Add `items` with separators, breaking lines only between items."""
        margin = LABEL_WIDTH if label else 0
        lines: list[list[TextSegment]] = []
        column = self.width
        for item in items:
            item_width = get_display_width(escape_control_characters(item if isinstance(item, str) else item[0]))
            if column + len(_ITEM_SEPARATOR) + item_width > self.width:
                lines.append([(("" if lines else label).ljust(margin), "bold"), item])
                column = margin + item_width
            else:
                lines[-1] += [(_ITEM_SEPARATOR, "dim"), item]
                column += len(_ITEM_SEPARATOR) + item_width
        for line in lines:
            self.add_line(*line)

    def add_blank_line(self) -> None:
        """Add a blank line, unless the buffer is empty or already ends with one."""
        if self._lines and self._lines[-1]:
            self._lines.append([])

    def render_plain(self) -> str:
        return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in self._lines)

    def render_colored(self) -> str:
        from rich.style import Style  # Slow to import, and Python before 3.15 ignores `__lazy_modules__`.

        return "".join("".join(Style.parse(style).render(text) for text, style in line) + "\n" for line in self._lines)
