"""Classify a tool by the words in its name. A tool is a write unless they show otherwise."""

import re
from functools import lru_cache
from itertools import pairwise

from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.schema_words import SCHEMA_WORDS

_READ_VERBS = build_word_set(
    "get list search grep glob find fetch read lookup retrieve describe show view inspect count"
    " calculate calculator compute think ls"
)
# These create a resource, so an id in the result may be newly generated.
_CREATE_VERBS = build_word_set("create submit insert make send add register generate publish enqueue spawn reserve")
_CREATE_VERBS_OR_NOUNS = build_word_set("open issue book post new upload schedule place start draft")
_MODIFY_VERBS = build_word_set(
    "write update delete remove replace modify edit put save apply execute cancel approve reject revoke destroy purge"
    " erase wipe clear reset rename append upsert enable disable toggle assign unassign subscribe unsubscribe notify"
    " truncate kill terminate increment decrement acknowledge ack consume pop prune"
)
# After a read verb these are nouns: `get_order`, `list_open_issues`.
_WRITE_VERBS_OR_NOUNS = _CREATE_VERBS_OR_NOUNS | build_word_set(
    "set mark flag run exec order refund charge pay transfer commit push merge deploy release patch drop move copy"
    " close stop restart install sync share archive store lock unlock grant import export reply forward email"
    " build refresh sort buy sell claim"
)
# These may have side effects, but never create the resource that they return.
_LOOKUP_WORDS = build_word_set(
    "query check select pick choose resolve load match details detail info status latest next current"
)
_WRITE_VERBS = _CREATE_VERBS | _MODIFY_VERBS
_NON_CREATE_WORDS = _READ_VERBS | _LOOKUP_WORDS | _MODIFY_VERBS
# The remaining sets do not affect `is_creating_tool`, on which the digests of a card depend.
_CHANGE_VERBS = _WRITE_VERBS | build_word_set(
    "activate deactivate adjust alter amend attach detach ban unban deposit withdraw dismiss evict expire flush"
    " migrate mutate overwrite reassign redeem reboot reorder rearrange reschedule resend resize restore revert rotate"
    " suspend unarchive uninstall unlink unpublish unset unblock invalidate finalize populate persist prepend"
    " rebuild reindex acquire redact materialize dedupe deduplicate regenerate reprice restock signup"
)
_CHANGE_VERBS_OR_NOUNS = _WRITE_VERBS_OR_NOUNS | build_word_set(
    "change complete confirm accept decline deny block bump checkout checkin clean cleanup clone configure convert"
    " empty exchange extend fill finish fix follow unfollow hide invite join leave link log manage mute pause pin"
    " print process promote provision record renew reopen repair resume retry return rollback scale shuffle shutdown"
    " sign split star swap switch tag transition trigger trim upgrade void vote cash"
)
_PREDICATE_VERBS = build_word_set("is has can")
_CHECK_PARTICLES = build_word_set("in out off into")
_CONJUNCTIONS = build_word_set("and or then")
# After a read verb that may be a noun, these are verbs: `compute_stop_instance`, `shopping_list_set`.
_VERBS_AFTER_NOUN = build_word_set("start stop restart deploy set mark move refresh sync merge share close")
_READ_VERBS_OR_NOUNS = build_word_set("list view count check search lookup compute")
# After a read verb that may be a noun, these complete a compound noun: `list_price`, `search_index`.
_COMPOUND_HEADS = build_word_set("price count index rank model history result setting filter item member entry")
# These rarely name something that is read, so at the end of a name they are its verb: `view_refresh`, `list_sort`.
_TRAILING_VERBS = build_word_set(
    "refresh reload recreate drop set move push sort shuffle trim swap split hide empty cleanup"
)
_CONTAINER_PARTS = build_word_set("index item entry member table cache")
_SALE_WORDS = build_word_set("sale rent rental lease auction marketplace market ebay etsy airbnb")
_COLLECTIVE_WORDS = build_word_set("all every available inventory stock equipment merchandise furniture")
_SERVICE_NAMES = build_word_set(
    "github gitlab git slack jira confluence notion linear asana trello stripe shopify salesforce hubspot zendesk aws"
    " s3 gcp azure google gmail drive calendar sheets outlook dropbox docker k8s kubectl crm db sql fs web api mcp"
)
# These also name products and servers, which prefix a tool's name: `log_search`, `exchange_get_rate`.
_PRODUCT_NOUNS = build_word_set("log record exchange process tag link block cash checkout")
_READ_NOUNS = build_word_set("list view count check")
# The verbs of a hand-over, and the nouns that it needs.
_HANDOVER_WORDS = (
    (build_word_set("escalate handoff handover"), frozenset[str]()),
    (build_word_set("hand"), build_word_set("off over")),
    (
        build_word_set("transfer route connect delegate"),
        build_word_set("human humans agent agents operator representative specialist supervisor support"),
    ),
    (build_word_set("finish end terminate"), build_word_set("conversation chat call run")),
)
# Frameworks define these tools only to receive the answer: Pydantic AI, smolagents, ADK, Claude Agent SDK, LiteLLM.
_ANSWER_TOOLS = build_word_set("final_result final_answer set_model_response structured_output json_tool_call")
HANDOFF_PREFIX = "transfer_to_"  # Frameworks offer a handoff to the model as a tool with this prefix.
# These suggest a read, but too weakly to classify a tool without evidence from its calls.
_INSPECTION_WORDS = build_word_set(
    "test tests pytest lint linter typecheck diagnose diagnostic diagnostics validate ping probe measure preview"
    " estimate simulate analyze analyse browse screenshot query status info details stats"
)
_EXECUTION_VERBS = build_word_set("run exec execute")
_KNOWN_VERBS = _READ_VERBS | _CHANGE_VERBS | _CHANGE_VERBS_OR_NOUNS


@lru_cache(maxsize=4096)
def split_tool_name(tool_name: str) -> tuple[str, ...]:
    """Return the lowercase words of `tool_name`, without the prefix that names its MCP server or namespace."""
    if tool_name.startswith("mcp__"):
        return tuple(split_words(tool_name.split("__", 2)[-1]))
    if not re.search(r"[^\w.:/-]|:.*/", tool_name[:200]):  # Otherwise it is a span name that continues with content.
        words = split_words(re.split(r"__|[.:/]", tool_name)[-1])
        # In `search.web` and `get_user.v2`, the last segment is not the tool.
        if sum(map(str.isalpha, words)) > 1 or not _KNOWN_VERBS.isdisjoint(words):
            return tuple(words)
    return tuple(split_words(tool_name))


@lru_cache(maxsize=4096)
def is_read_tool(tool_name: str) -> bool:
    """Return whether the first verb in `tool_name` reads, and no write verb follows it."""
    words = split_tool_name(tool_name)
    verb_index = next((index for index in range(len(words)) if _is_read_verb(words, index)), None)
    if verb_index is None:
        return False
    verb, preceding, following = words[verb_index], set(words[:verb_index]), words[verb_index + 1 :]
    if verb not in _READ_NOUNS and verb not in _PREDICATE_VERBS:
        preceding -= _PRODUCT_NOUNS
    if preceding & _CHANGE_VERBS or preceding & _CHANGE_VERBS_OR_NOUNS:
        return False
    if any(word in _CONJUNCTIONS and next_word not in _READ_VERBS for word, next_word in pairwise(words)):
        return False
    if verb in _READ_VERBS_OR_NOUNS and _is_used_as_noun(words, verb_index):
        return False
    if verb == "list" and _offers_for_sale(following):
        return False
    return verb in _PREDICATE_VERBS or _CHANGE_VERBS.isdisjoint(following)  # `can_delete` only asks.


def may_be_read_tool(tool_name: str, has_only_search_arguments: bool) -> bool:
    """Return whether `tool_name` has no write verb, and it or its arguments suggest a read, as `run_tests` does."""
    words = set(split_tool_name(tool_name))
    if not words.isdisjoint((_CHANGE_VERBS | _CHANGE_VERBS_OR_NOUNS | _CONJUNCTIONS) - _EXECUTION_VERBS):
        return False
    if not words.isdisjoint(_EXECUTION_VERBS):  # `run_query` executes whatever it is given.
        return not words.isdisjoint(_INSPECTION_WORDS - {"query"})
    return has_only_search_arguments or not words.isdisjoint(_INSPECTION_WORDS)


def _is_used_as_noun(words: tuple[str, ...], index: int) -> bool:
    """Return whether `words[index]` may be the object of another verb, even an unknown one: `slash_list_price`."""
    word, following = words[index], words[index + 1 :]
    if (index or word == "compute") and not _VERBS_AFTER_NOUN.isdisjoint(following[:1] + following[-1:]):
        return True
    if index and word == "list" and following[-1:] == ("archive",):
        return True
    # `check_refresh` reads the status of a refresh.
    if (
        word != "check"
        and following
        and following[-1] in _TRAILING_VERBS
        and _CONTAINER_PARTS.issuperset(following[:-1])
    ):
        return True
    if not index or words[0] in _SERVICE_NAMES or words[0] in _PRODUCT_NOUNS:
        return False
    if following and following[0].removesuffix("s") in _COMPOUND_HEADS:
        return True
    # A plural is an object or a namespace, not a verb: `acme_list_issues`, `users_list`.
    has_plural = any(map(_is_plural, (words[0], *following)))
    return word in _READ_NOUNS and not has_plural and words[0] not in SCHEMA_WORDS


def _offers_for_sale(words: tuple[str, ...]) -> bool:
    """Return whether `words`, which follow `list`, offer one item: `item_for_sale`, but not `items_for_sale`."""
    is_offer = len(words) > 2 and words[-2] in ("for", "on") and words[-1] in _SALE_WORDS
    return is_offer and not any(_is_plural(word) or word in _COLLECTIVE_WORDS for word in words[:-2])


def _is_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith("ss")


def is_answer_tool(tool_name: str) -> bool:
    """Return whether `tool_name` only delivers the agent's answer."""
    return "_".join(split_words(tool_name)) in _ANSWER_TOOLS


def is_handover_tool(tool_name: str) -> bool:
    """Return whether `tool_name` passes the conversation to a person or another agent, or ends it."""
    words = split_tool_name(tool_name)
    if is_answer_tool(tool_name) or words in (("finish",), ("done",), ("terminate",)):
        return True
    return any(
        not verbs.isdisjoint(words) and (not nouns or not nouns.isdisjoint(words)) for verbs, nouns in _HANDOVER_WORDS
    )


def contains_verb(tool_name: str) -> bool:
    return not _KNOWN_VERBS.isdisjoint(split_tool_name(tool_name))


def _is_read_verb(words: tuple[str, ...], index: int) -> bool:
    word, has_object = words[index], index + 1 < len(words)
    if word == "check":
        return has_object and _CHECK_PARTICLES.isdisjoint((words[index + 1], words[-1]))
    return word in _READ_VERBS or (word in _PREDICATE_VERBS and has_object)


@lru_cache(maxsize=4096)
def is_creating_tool(tool_name: str) -> bool:
    """Return whether `tool_name` implies that every call creates a resource, unlike `create_or_update_user`."""
    words = split_words(tool_name)
    for index, word in enumerate(words):
        following_words = words[index + 1 :]
        if word in _CREATE_VERBS:
            return "or" not in following_words and "if" not in following_words
        if word in _CREATE_VERBS_OR_NOUNS:
            is_trailing_noun = index > 0 and not following_words
            return not is_trailing_noun and (_NON_CREATE_WORDS | {"or"}).isdisjoint(following_words)
        if word in _NON_CREATE_WORDS:
            return False
    return False
