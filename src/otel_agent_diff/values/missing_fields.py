"""Find the fields of arguments and results that hold a placeholder instead of content.

`card.call_values` replaces them from another record of the call, or marks them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import unpack_rows
from otel_agent_diff.values.parsing import parse_embedded, parse_value
from otel_agent_diff.values.placeholders import is_opaque_repr, is_placeholder
from otel_agent_diff.values.results import unwrap_result
from otel_agent_diff.values.tokens import SECRET_CLASS, get_token_class

if TYPE_CHECKING:
    from otel_agent_diff.values.digests import Digester


def record_missing_fields(digest: ValueDigest, text: str, digester: Digester, is_result: bool) -> None:
    """Set `missing_paths` and `is_opaque` on `digest`, which was computed from `text`."""
    data, fields = parse_value(text)[0], unpack_rows(digest).fields
    try:
        leaves = dict(_iter_fields(unwrap_result(data)[0] if is_result else data, "", fields, digester))
    except RecursionError:  # The digest is of the entire text.
        return
    if not is_result and all(type(value) is str and is_opaque_repr(value) for value in leaves.values()):
        digest.missing_paths, digest.is_opaque = tuple(leaves), bool(leaves)
    else:
        digest.missing_paths = tuple(
            path
            for path, value in leaves.items()
            # A credential is not compared, so a mask hides nothing.
            if type(value) is str and is_placeholder(value) and get_token_class(fields[path]) != SECRET_CLASS
        )


def _iter_fields(data: Any, root_path: str, fields: dict[str, str], digester: Digester) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each of `fields` in `data`, including those of documents inside strings."""
    for path, _, value in digester.iter_leaves(data, root_path):
        if path in fields:
            yield path, value
        elif type(value) is str and type(document := parse_embedded(value)) is not str:
            yield from _iter_fields(document, path, fields, digester)
