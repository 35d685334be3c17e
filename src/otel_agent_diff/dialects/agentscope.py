"""Read the repr of a `ToolResponse`, which AgentScope records as the result of a tool call."""

import ast
import re
from typing import Any

from otel_agent_diff.observations import Ending, ErrorInfo, ToolExecution
from otel_agent_diff.values.parsing import parse_value, serialize_value

# A string literal is matched first, so that an object's repr is replaced only outside one. It may be truncated.
_TOKEN_PATTERN = r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)|<[\w.]++: ('\w*+')>|<[^<>]*+>"""
_GENERATED_FIELDS = ("id", "created_at", "finished_at")
_ENDINGS: dict[str, Ending] = {"error": "refused", "denied": "refused", "interrupted": "interrupted"}


def unwrap_result(execution: ToolExecution) -> None:
    """Replace the repr in `execution.result` with its content, and read its state. A truncated repr gives None."""
    text, _ = parse_value(execution.result)
    source = re.sub(_TOKEN_PATTERN, lambda match: match[1] or match[2] or "None", text)
    try:
        response = _evaluate_node(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        execution.result = None
        return
    if type(response) is not dict or type(blocks := response.get("content")) is not list:
        return
    contents = [_get_block_content(block) for block in blocks]
    execution.result = contents[0] if len(contents) == 1 and type(contents[0]) is str else serialize_value(contents)
    if not execution.error_info and (state := str(response.get("state"))) in _ENDINGS:
        execution.error_info = ErrorInfo(_ENDINGS[state], is_rejection=state == "denied")


def _evaluate_node(node: ast.expr) -> Any:
    """Convert `node` to data without running it. A constructor call gives its keyword arguments."""
    if isinstance(node, ast.Call):
        return {keyword.arg: _evaluate_node(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.List):
        return list(map(_evaluate_node, node.elts))
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _get_block_content(block: Any) -> Any:
    if type(block) is not dict:
        return block
    if block.get("type") == "text":
        return block.get("text")
    return {key: value for key, value in block.items() if key not in _GENERATED_FIELDS}
