"""Load the inputs of a command, and print the notes about them."""

from collections.abc import Callable, Sequence

from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.cli.output import print_notes, track_progress
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import LoadResult, ReadOptions, SourceLoader, check_read_options
from otel_agent_diff.values.hashing import Hasher

_MAX_PROCESSES = 8  # Beyond this, the part of loading that is not parallel dominates.


def create_read_options(
    group_by: str | None = None, case_attribute: str | None = None, keep_attributes: tuple[str, ...] = ()
) -> ReadOptions:
    """Create the options of a command, which unlike the Python API shows progress and uses worker processes."""
    return ReadOptions(group_by, case_attribute, track_progress, keep_attributes, _MAX_PROCESSES)


def load_inputs(
    inputs: Sequence[str],
    content: ContentLevel,
    get_default_hasher: Callable[[], Hasher],
    read_options: ReadOptions,
    references: Sequence[RunCard] | None = (),
) -> LoadResult:
    """Load `inputs`. Traces are digested as `references`, or as the cards among `inputs` if that is None."""
    loader = SourceLoader(inputs, read_options)
    key_selector = KeySelector(loader.get_input_cards() if references is None else references, get_default_hasher)
    loaded = loader.build_cards(content, key_selector)
    print_notes(check_read_options(read_options, [loaded]))
    print_unmatched_attributes(read_options.keep_attributes, loaded.cards)
    return loaded


def print_unmatched_attributes(names: Sequence[str], cards: Sequence[RunCard]) -> None:
    print_notes(
        f"--keep-attribute {name} matches no span or resource; a card that is already made cannot gain it"
        for name in names
        if not any(name in card.attributes for card in cards)
    )
