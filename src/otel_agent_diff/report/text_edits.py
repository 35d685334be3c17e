"""Select and name the word diffs that reports show."""

from collections.abc import Iterable

import msgspec

from otel_agent_diff.compare.model import ConfigurationChange, Diff, TextEdit


def describe_edit(edit: TextEdit) -> str:
    """Name the tool and the field of `edit`, as in "issue_refund, description". Return "" for a prompt or a message."""
    subject = ", ".join(filter(None, [edit.tool, edit.path]))
    return f"{subject} {edit.how}" if subject and edit.how != "changed" else subject


def list_edited_settings(diffs: Iterable[Diff]) -> list[ConfigurationChange]:
    """List each distinct change of a system prompt or of tool definitions in `diffs` that has a word diff."""
    changes = (change for diff in diffs for change in diff.configuration if change.edits and change.what != "input")
    return list({msgspec.json.encode(change): change for change in changes}.values())
