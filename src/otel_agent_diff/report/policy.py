"""Render an inferred policy as TOML, with the evidence for each setting in a comment."""

from collections.abc import Iterator
from itertools import groupby
from math import sqrt

from otel_agent_diff.policy.file import format_toml_array, format_toml_key
from otel_agent_diff.report.text import escape_control_characters, pluralize, wrap_text
from otel_agent_diff.suite.learning.selection import MIN_RUNS_FOR_ESTIMATE
from otel_agent_diff.suite.learning.settings import ANSWER_FACTS, EFFECTS_GATE, Setting
from otel_agent_diff.suite.policy_inference import InferredPolicy

_LINE_WIDTH = 100
_MAX_CASE_NAMES = 2
_MAX_CAUSES = 5
_MAX_READ_TOOLS = 10
_Z_SCORE = 1.645  # For a one-sided bound at 95% confidence.
_EVIDENCE_BY_KEY = {
    "unordered_writes": "The order of writes differs",
    "null_equals_absent": "An argument is null in one run and absent in another",
    "varying_counts": "The number of writes differs",
    "access": "Its name or arguments suggest a read, and its calls differ",
    "optional": "All its arguments are prose, and whether it is called differs",
    "prose_fields": "The wording differs",
    "unordered_fields": "The order of items differs",
    "varying_fields": "The value differs",
    "minted": "A random id is new in each run",
}


def render_inferred_policy(policy: InferredPolicy) -> str:
    """Return the TOML of `policy`. It defines no `rules`, so `[[rules]]` tables can be appended."""
    sections = [
        [*_format_comment(_describe_inputs(policy)), *_format_estimate(policy)],
        [*_format_gate(policy), *_format_state_advice(policy), *_format_answer_rule(policy), *_format_flags(policy)],
        *_format_tools(policy),
    ]
    return "\n\n".join(map("\n".join, sections)) + "\n"


def _describe_inputs(policy: InferredPolicy) -> str:
    if policy.run_count:
        text = f"Learned from {pluralize(policy.run_count, 'good run')} of {pluralize(policy.case_count, 'case')}."
    else:
        text = (
            "Nothing could be learned: no case has two good runs. Record each case several times, and name it with"
            " test.case.name or give its runs the same first message."
        )
    if policy.failed_run_count:
        text += f" Skipped {pluralize(policy.failed_run_count, 'failed or incomplete run')}."
    if policy.unpaired_run_count:
        text += f" Skipped {pluralize(policy.unpaired_run_count, 'run')} with no other good run of the same case."
    return text


def _format_estimate(policy: InferredPolicy) -> Iterator[str]:
    alarm_count, fold_count = sum(map(len, policy.false_alarms.values())), policy.fold_count
    if policy.has_enough_runs:
        sample = "" if fold_count == policy.run_count else "sampled "
        yield from _format_comment(
            f"Expect {alarm_count / fold_count:.0%} false alarms (at most"
            f" {_compute_upper_bound(alarm_count, fold_count):.0%}, with 95% confidence). Left out in turn,"
            f" {alarm_count:,} of {fold_count:,} {sample}runs did not pass a policy learned from the others."
        )
    else:
        yield from _format_comment(
            f"Too few runs to estimate the false alarm rate: that needs {MIN_RUNS_FOR_ESTIMATE}, and 2 or more of each"
            " case. Collect them with `record --repeat` or `pytest --agent-diff-repeat`."
        )
        if alarm_count:
            yield from _format_comment(f"Left out in turn, {alarm_count} of {fold_count} runs did not pass.")
    causes = sorted(policy.false_alarms.items(), key=lambda item: (-len(item[1]), item[0]))
    for cause, case_names in causes[:_MAX_CAUSES]:
        yield from _format_comment(f"- {cause}: {pluralize(len(case_names), 'run')} {_format_names(case_names)}")
    if other_count := sum(len(case_names) for _, case_names in causes[_MAX_CAUSES:]):
        yield from _format_comment(f"- other causes: {pluralize(other_count, 'run')}")


def _compute_upper_bound(count: int, total: int) -> float:
    """Return the upper bound of the Wilson score interval for the rate `count` / `total`."""
    margin = _Z_SCORE * sqrt(count * (total - count) / total + _Z_SCORE**2 / 4)
    return (count + _Z_SCORE**2 / 2 + margin) / (total + _Z_SCORE**2)


def _format_gate(policy: InferredPolicy) -> Iterator[str]:
    if EFFECTS_GATE not in policy.settings:
        yield from _format_comment("Gating on every step causes no more false alarms than gating on writes alone.")
        yield 'gate = "steps"'
        return
    text = (
        "Gating on every step would cause more false alarms, so only writes gate."
        if policy.has_enough_runs
        else "So few runs cannot show that the route is stable, so only writes gate."
    )
    if tools := policy.read_only_tools:
        names = ", ".join(tools[:_MAX_READ_TOOLS])
        if len(tools) > _MAX_READ_TOOLS:
            names += f" and {len(tools) - _MAX_READ_TOOLS:,} more, which each report lists"
        text += f' Taken as reads: {names}. If one changes something, give it access = "write".'
    yield from _format_comment(text)
    yield 'gate = "effects"'


def _format_state_advice(policy: InferredPolicy) -> Iterator[str]:
    """Advise the `state` gate without selecting it, because good runs cannot show that the probes cover every write."""
    alarm_count = policy.state_alarm_count
    if alarm_count is not None and alarm_count < sum(map(len, policy.false_alarms.values())):
        yield from _format_comment(
            f'With gate = "state", {alarm_count:,} of {pluralize(policy.fold_count, "run")} would not pass. Use it if'
            " the probes and watched files cover everything that the agent can change."
        )


def _format_answer_rule(policy: InferredPolicy) -> Iterator[str]:
    cost = f"{pluralize(max(policy.answer_cost, 0), 'false alarm')} in {pluralize(policy.fold_count, 'run')}"
    if case_names := policy.settings.get(ANSWER_FACTS):
        yield from _format_comment(
            f"The answer is the only result {_format_cases(case_names)}. Checking its numbers and ids adds {cost}."
        )
        yield 'answer = "facts"'
    elif policy.answer_cost:
        yield from _format_comment(f'Some cases write nothing, but answer = "facts" would add {cost}.')


def _format_flags(policy: InferredPolicy) -> Iterator[str]:
    for setting, case_names in policy.settings.items():
        if not setting.tool and setting.key in _EVIDENCE_BY_KEY:
            yield from _format_evidence(setting.key, case_names)
            yield f"{setting.key} = true"
    if orders := [(tool, item) for key, tool, item in policy.settings if key == "write_order"]:
        yield from _format_comment("No good run reverses these writes where they share an argument value.")
        yield from ["write_order = [", *(f"    {format_toml_array(order)}," for order in orders), "]"]


def _format_tools(policy: InferredPolicy) -> Iterator[list[str]]:
    settings = [setting for setting in policy.settings if setting.tool and setting.key != "write_order"]
    for tool, tool_settings in groupby(sorted(settings, key=lambda item: item.tool), lambda item: item.tool):
        lines = [f"[tools.{format_toml_key(tool)}]"]
        for _, key_settings in groupby(tool_settings, lambda item: item.key):
            lines += _format_tool_key(list(key_settings), policy)
        yield lines


def _format_tool_key(settings: list[Setting], policy: InferredPolicy) -> Iterator[str]:
    """Yield the lines for `settings`, which have the same tool and key."""
    key = settings[0].key
    yield from _format_evidence(key, [name for setting in settings for name in policy.settings[setting]])
    if key == "access":
        yield from ('access = "read"', "last_call_succeeds = true")
    elif key == "optional":
        yield "optional = true"
    else:
        yield f"{key} = {format_toml_array(setting.item for setting in settings)}"


def _format_evidence(key: str, case_names: list[str]) -> list[str]:
    return _format_comment(f"{_EVIDENCE_BY_KEY[key]} {_format_cases(case_names)}.")


def _format_cases(case_names: list[str]) -> str:
    return f"in {pluralize(len(set(case_names)), 'case')} {_format_names(case_names)}"


def _format_names(case_names: list[str]) -> str:
    names = sorted(set(case_names))
    return f"({', '.join(names[:_MAX_CASE_NAMES])}{', ...' if len(names) > _MAX_CASE_NAMES else ''})"


def _format_comment(text: str) -> list[str]:
    return [f"# {line}" for line in wrap_text(_escape_non_ascii(text), _LINE_WIDTH - len("# "))]


def _escape_non_ascii(text: str) -> str:
    # In ASCII, the file is the same whatever encoding the shell uses for redirection.
    return escape_control_characters(text).encode("ascii", "backslashreplace").decode()
