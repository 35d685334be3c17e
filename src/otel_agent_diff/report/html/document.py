"""Render Jinja templates into a self-contained HTML document of bounded size.

Every string that a template prints is truncated and escaped here, so no template can emit raw text from a trace.
"""

from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from otel_agent_diff.compare.channels import FILE_CHANGE_LABELS
from otel_agent_diff.report import labels, suite_labels, summary, text_edits, tolerated
from otel_agent_diff.report.html import inline_diff, values
from otel_agent_diff.report.html.markup import shorten_text
from otel_agent_diff.report.html.template_cache import create_template_cache
from otel_agent_diff.report.text import escape_control_characters, pluralize
from otel_agent_diff.report.violations import format_offending_step, format_run_name

_MAX_DOCUMENT_BYTES = 5_000_000
_MAX_ROW_BYTES = 4_200_000  # The remainder is for the parts that have item limits: summary, lists and timeline.
_MAX_STRING_LENGTH = 500  # For names and messages. `values` limits values.
_STYLESHEETS = ("page.css", "summary.css", "step_table.css", "suite.css", "stats.css")
_SCRIPTS = ("page.js", "page_state.js", "cause_links.js", "case_table.js", "case_focus.js")


def _sanitize_output(value: object) -> object:
    if type(value) is not str:  # `Markup` is a subclass of str, and is already safe.
        return value
    escaped = escape_control_characters(value[: _MAX_STRING_LENGTH + 1])
    return escaped if len(value) <= _MAX_STRING_LENGTH else shorten_text(escaped, _MAX_STRING_LENGTH)


_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_sanitize_output,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    bytecode_cache=create_template_cache(settings_path=__file__),
)
_environment.filters.update(pluralize=pluralize, shorten=shorten_text, format_number="{:,}".format)
_environment.globals.update(
    labels=labels,
    suite_labels=suite_labels,
    tolerated=tolerated,
    summary=summary,
    text_edits=text_edits,
    inline_diff=inline_diff,
    values=values,
    format_offending_step=format_offending_step,
    format_run_name=format_run_name,
    FILE_CHANGE_LABELS=FILE_CHANGE_LABELS,
)


class ByteBudget:
    """The number of bytes that remain for the rows of a document."""

    def __init__(self, max_bytes: int) -> None:
        self.remaining_bytes = max_bytes

    def try_reserve(self, html: str, overhead_bytes: int = 0) -> bool:
        """Deduct the encoded size of `html` plus `overhead_bytes`, or return False if they do not fit."""
        size = len(_encode_ascii(html)) + overhead_bytes
        if size > self.remaining_bytes:
            return False
        self.remaining_bytes -= size
        return True


def render_within_limit(render_page: Callable[[int], str]) -> str:
    """Call `render_page` with a decreasing byte limit for its rows until the document fits.

    A retry is needed only if escaping greatly expands the names outside the rows.
    """
    max_row_bytes = _MAX_ROW_BYTES
    while len(document := render_page(max_row_bytes)) > _MAX_DOCUMENT_BYTES and max_row_bytes > 0:
        max_row_bytes -= _MAX_ROW_BYTES // 3
    return document


def get_macro(template_name: str, macro_name: str) -> Callable[..., Markup]:
    macro: Callable[..., Markup] = getattr(_environment.get_template(template_name).module, macro_name)
    return macro


def render_document(template_name: str, **context: Any) -> str:
    """Render a page template with inline CSS and JavaScript, and a content security policy that allows only those."""
    style, script = _read_static_files(_STYLESHEETS), _read_static_files(_SCRIPTS)
    security_policy = Markup(
        f"default-src 'none'; style-src {_format_hash_source(style)}; script-src {_format_hash_source(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = _environment.get_template(template_name)
    document = template.render(context, style=style, script=script, security_policy=security_policy)
    return _encode_ascii(document + "\n").decode()


def _read_static_files(names: tuple[str, ...]) -> Markup:
    return Markup("".join((files(__package__) / "static" / name).read_text("ascii") for name in names))


def _format_hash_source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _encode_ascii(html: str) -> bytes:
    # ASCII output is unaffected by the encoding of the console or of a shell redirection.
    return html.encode("ascii", "xmlcharrefreplace")
