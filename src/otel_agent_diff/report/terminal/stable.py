"""Write one run as lines that are equal in a rerun, for `git diff`."""

from collections.abc import Iterator

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.prose import is_prose_field
from otel_agent_diff.compare.rules import PolicyRules, is_effect
from otel_agent_diff.policy.patterns import matches_field, matches_file, matches_name
from otel_agent_diff.report import labels
from otel_agent_diff.report.probes import describe_probe
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.run import format_outcome
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    get_token_class,
    get_token_digest,
    make_token,
    split_tokens,
)

_DIGEST_PREFIX_LENGTH = 12


def write_stable_run(buffer: TextBuffer, card: RunCard, rules: PolicyRules) -> None:
    """Write the configuration of `card` and what the agent did, without what `rules` excuse.

    Run ids, times, token counts, results and model text are omitted. An id is masked only if the run generated it.
    """
    for line in _generate_lines(card, rules):
        buffer.add_line(line, truncate=False)


def _generate_lines(card: RunCard, rules: PolicyRules) -> Iterator[str]:
    if card.case:
        yield f"case {card.case}"
    yield f"outcome {format_outcome(card)}"
    yield from (f"unfinished: {reason}" for reason in card.unfinished)
    yield from _list_configuration(card, rules)
    run = rules.index_run(card)
    formatter = _StepFormatter(run, rules)
    for index in _select_step_indexes(run, rules):
        yield from formatter.format_step(index)
    for file in card.files:
        if not matches_file(file.path, rules.policy.ignore_files):
            yield f"file {file.change} {file.path} {(file.sha256 or '')[:_DIGEST_PREFIX_LENGTH]}"
    yield from (f"probe {describe_probe(probe)}" for probe in card.probes)
    for log in card.logs:
        yield " ".join(filter(None, ["log", log.level, log.logger, log.template or log.digest, log.error]))


def _list_configuration(card: RunCard, rules: PolicyRules) -> list[str]:
    """List each agent's settings. A prompt appears as its digest, which unlike its text excludes the current time."""
    settings = {
        (turn.agent, name, value if name == "model" else value[:_DIGEST_PREFIX_LENGTH])
        for turn in card.turns
        for name, value in (("model", turn.model), ("system prompt", turn.prompt), ("tool definitions", turn.tools))
        if value and not _is_ignored_agent(turn.agent, rules)
    }
    return [f"{name} {value}" + (f"  (in {agent})" if agent else "") for agent, name, value in sorted(settings)]


def _is_ignored_agent(path: str, rules: PolicyRules) -> bool:
    names = path.split("/") if path else []
    return any(matches_name(name, pattern) for pattern in rules.policy.ignore_agents for name in names)


def _select_step_indexes(run: IndexedRun, rules: PolicyRules) -> list[int]:
    """Select the steps that can fail a comparison, and sort the writes whose order is free."""
    indexes = [
        index
        for index, step in enumerate(run.steps)
        if run.priority_indexes is None or index in run.priority_indexes or rules.get_tool_rules(step).required
    ]
    if not rules.policy.unordered_writes:
        return indexes
    ordered_patterns = [pattern for pair in rules.policy.write_order for pattern in pair]
    text_by_write = {
        index: list(_StepFormatter(run, rules).format_step(index))
        for index in indexes
        if is_effect(step := run.steps[index]) and not any(matches_name(step.name, name) for name in ordered_patterns)
    }
    sorted_writes = iter(sorted(text_by_write, key=text_by_write.__getitem__))
    return [next(sorted_writes) if index in text_by_write else index for index in indexes]


class _StepFormatter:
    """Format the steps of `run`. Ids are numbered by first use, so passing the wrong one of two changes the output."""

    def __init__(self, run: IndexedRun, rules: PolicyRules) -> None:
        self._run = run
        self._rules = rules
        self._id_numbers: dict[str, int] = {}

    def format_step(self, index: int) -> Iterator[str]:
        step = self._run.steps[index]
        agent = f"(in {step.agent})" if step.agent else ""
        yield "  ".join(filter(None, [labels.format_step_name(step), agent, labels.format_step_status(step)]))
        if step.arguments is None:
            yield "    (arguments not recorded)"
            return
        rules, values = self._rules, _flatten_arguments(step)
        sorted_fields = rules.sort_lists(step, step.arguments)
        if sorted_fields is not step.arguments:  # Sorting changes the paths, so a value is found by its tokens.
            value_by_field = {field: values[path] for path, field in step.arguments.items() if path in values}
            values = {path: value_by_field[field] for path, field in sorted_fields.items() if field in value_by_field}
        for path, field in sorted(sorted_fields.items()):
            tokens = split_tokens(field)
            is_declared_prose = matches_field(path, rules.get_tool_rules(step).prose_fields, rules.hasher)
            if is_declared_prose and step.facts is not None and is_prose_field(self._run.card, index, path):
                facts = sorted(map(self._format_token, split_tokens(step.facts[path]))) if path in step.facts else []
                text = " ".join(["<prose>", *facts])
            elif path in values and not any(map(self._get_mask, tokens)):
                text = labels.format_value(values[path])
            else:
                text = " ".join(map(self._format_token, tokens))
            yield f"    {path or '(value)'} = {text}"

    def _format_token(self, token: str) -> str:
        digest_prefix = get_token_digest(token)[:_DIGEST_PREFIX_LENGTH]
        return self._get_mask(token) or make_token(get_token_class(token), digest_prefix)

    def _get_mask(self, token: str) -> str | None:
        if (digest := get_token_digest(token)) in self._run.generated_ids:
            return f"<new id {self._id_numbers.setdefault(digest, len(self._id_numbers) + 1)}>"
        return "<now>" if get_token_class(token) in CURRENT_TIME_CLASSES else None


def _flatten_arguments(step: Step) -> dict[str, object]:
    """Map each field path to its scalar argument value. The result is empty if the card holds no content."""
    values: dict[str, object] = {}
    pending = [("", step.content.arguments)] if step.content else []
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{path}.{key}".removeprefix("."), item) for key, item in value.items()]
        elif isinstance(value, list):
            pending += [(f"{path}[{index}]", item) for index, item in enumerate(value)]
        elif isinstance(value, str | int | float | None):
            values[path] = value
    return values
