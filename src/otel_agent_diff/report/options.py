"""Options that all report formats share."""

import msgspec


class ReportOptions(msgspec.Struct, frozen=True):
    input_names: tuple[str, str]  # Of the baseline and the candidate.
    show_all: bool = False  # `--all`: collapse and truncate nothing.
    context_steps: int = 0  # `--unified`: unchanged steps to list around each difference.
    brief: bool = False  # `--brief`: the verdict only.
