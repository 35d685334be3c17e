"""Tell a sentence from a command, a query or code. Only a sentence may be learned to be mere wording."""

import itertools
import re
from functools import lru_cache

import msgspec

# MERGED What the name of a field says about its value.
#
# Each list is data: a pattern over the name in snake case, and the reason it is there.

# In results alone, and only while no later call uses the value.
VOLATILE = {
    r"(.*_)?(request|req|trace|span|session|correlation)_?id|traceparent": "names one request",
    r"e_?tag": "a cache validator",
    r"(.*_)?(cursor|page_token|continuation_token)|next_token": "a paging cursor",
    r".+_at": "a record's own time",
    r"(.*_)?(took|elapsed|latency|duration|runtime|(execution|response|processing|query|wall)_time)"
    r"(_time)?(_(s|secs?|seconds|[mun]s|millis|milliseconds))?|time_[mun]s": "a measured duration",
}

# A bare `token` is left out: it is as often a word, a coin or a cursor.
CREDENTIALS = {
    r"(.*_)?((pg|db)?password|passwd|passphrase|secret|credentials?)": "proves who the caller is",
    r"(.*_)?password_(confirm|confirmation|again|repeat|[12])|(db|mysql|admin|user)_pwd": "a password",
    r"(.*_)?(api|access|secret|private|signing|subscription)_?key": "a key",
    r"(.*_)?(access|refresh|auth|oauth|api|id|bearer|session|security|bot|private|deploy)_?token": "a token",
    r"(.*_)?(github|gh|gitlab|ci_job|slack|discord|hf|npm|pypi|vault)_?token": "a service's token",
    r"(x_|proxy_)?authorization(_header)?|bearer|(set_)?cookies?": "an HTTP credential",
}

# A random value in these arguments is made up by the caller and points at nothing.
NONCES = {
    r"(x_|client_)?request_id": "tags one request",
    r"(x_)?idempotency_key": "tells a retry from a new request",
    r"nonce": "used once",
}

CREDENTIAL_PLACEHOLDER = "<credential>"

_QUOTED_FIELD = r"""(["']([\w-]{1,64})["']\s*:\s*)(["'])((?:(?!\3)[^\\]|\\.)++)"""
# In the result of a call that makes something else, the id of one of these was looked up, not minted.
PARTIES = frozenset(
    [
        "customer",
        "user",
        "owner",
        "account",
        "assignee",
        "author",
        "recipient",
        "sender",
        "payee",
        "payer",
        "member",
        "client",
        "tenant",
        "organization",
        "org",
        "team",
        "project",
        "vendor",
        "merchant",
        "patient",
        "employee",
        "parent",
    ]
)

_FLAGS = frozenset({"yes", "no", "true", "false", "on", "off", "0", "1"})
# Under these names such a word picks a way to authenticate. Under `password` it might be the password.
_TAKES_CHOICES = ("authorization", "credentials", "credential", "cookie", "cookies")
_CHOICES = (
    r"none|omit|include|same.origin|use.credentials|anonymous|inherit|required|optional|enabled|disabled|allow|deny"
    r"|(aws.)?iam|(amazon.)?cognito.user.pools|aws.lambda|custom|jwt|basic|bearer|digest|oauth2?|oidc|api.?key"
)
_SIDE_CHANNEL = "_meta"  # MCP's, for trace context and progress tokens.
_MAX_PLAIN_DIGITS = 2  # Enough for `address1` and `s3_bucket`, too few for `card_5237144`.

_is_volatile = re.compile("|".join(VOLATILE)).fullmatch
_is_credential = re.compile("|".join(CREDENTIALS)).fullmatch
_is_nonce = re.compile("|".join(NONCES)).fullmatch
_is_word = re.compile(r"[A-Za-z_$][A-Za-z0-9_-]{0,47}").fullmatch
_find_words = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+").findall


class FieldTraits(msgspec.Struct, frozen=True, gc=False):
    is_schema_key: bool = True  # Any other key is content.
    is_identifier: bool = False
    is_volatile: bool = False
    is_credential: bool = False
    is_nonce: bool = False
    is_protocol_metadata: bool = False


def split_words(name: str) -> list[str]:
    return [word.lower() for word in _find_words(name)]


def holds_credential(key: str, value: object) -> bool:
    """Of a field that is named as one. `"reset_password": "no"` is a choice and `"cookies": 2` an amount."""
    if type(value) is str:
        word = value.lower()
        is_choice = word in _FLAGS or (key.lower().endswith(_TAKES_CHOICES) and re.fullmatch(_CHOICES, word))
        return bool(word) and not is_choice
    is_amount = type(value) in (int, float) and key.lower() in ("cookie", "cookies")
    return bool(value) and value != 1 and not is_amount


def redact_quoted_fields(text: str) -> str:
    """For data that is too broken to parse, and so is kept as text."""
    return re.sub(_QUOTED_FIELD, _without_credential, text)


def _without_credential(field: re.Match[str]) -> str:
    start, key, quote, value = field.groups()
    return (
        start + quote + CREDENTIAL_PLACEHOLDER
        if classify_field(key).is_credential and holds_credential(key, value)
        else field[0]
    )


@lru_cache(maxsize=4096)
def refers_to_other_entity(path: str, tool: str) -> bool:
    """True of `customer_id` and `owner.id` from `create_order`, but not of `customer_id` from `create_customer`."""
    words = {word.removesuffix("s") for word in split_words(path[-100:])}
    return not PARTIES.isdisjoint(words.difference(word.removesuffix("s") for word in split_words(tool)))


@lru_cache(maxsize=4096)
def classify_field(key: str) -> FieldTraits:
    words = split_words(key[-100:])
    snake = "_".join(words)
    return FieldTraits(
        is_schema_key=_is_plain(key),
        is_identifier=bool(words) and words[-1] in ("id", "ids"),
        is_volatile=bool(_is_volatile(snake)),
        is_credential=bool(_is_credential(snake)),
        is_nonce=bool(_is_nonce(snake)),
        is_protocol_metadata=key == _SIDE_CHANNEL,
    )


def is_high_entropy(name: str) -> bool:
    """Whether a long stretch of it changes case too often to be words, as a key or a token does."""
    return any(len(part) < 3 * len(_find_words(part)) for part in re.findall(r"[A-Za-z0-9]{20,}", name))


def _is_plain(key: str) -> bool:
    has_few_digits = sum(map(str.isdigit, key[:100])) <= _MAX_PLAIN_DIGITS or key == "sha256"
    return bool(_is_word(key)) and has_few_digits and not is_high_entropy(key)


# MERGED What the name of a tool says it does. Whatever is not plainly a read is a write.


def _build_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


READS = _build_word_set(
    "get list search grep glob find fetch read lookup retrieve describe show view inspect count"
    " calculate calculator compute think ls"
)
# Makers bring a new thing into being, so an id that they return may be new.
MAKERS = _build_word_set("create submit insert make send add register generate publish enqueue spawn reserve")
MAKERS_OR_NOUNS = _build_word_set("open issue book post new upload schedule place start draft")
OTHER_WRITES = _build_word_set(
    "write update delete remove replace modify edit put save apply execute cancel approve reject revoke destroy purge"
    " erase wipe clear reset rename append upsert enable disable toggle assign unassign subscribe unsubscribe notify"
    " truncate kill terminate increment decrement acknowledge ack consume pop prune"
)
# After a read verb these name what is read: `get_order`, `list_open_issues`.
WRITES_OR_NOUNS = _build_word_set(
    "set mark flag run exec order refund charge pay transfer commit push merge deploy release patch drop move copy"
    " close stop restart install sync share archive store lock unlock grant import export reply forward email"
    " build refresh sort buy sell claim"
)
# These may or may not change something, but they never make the thing that they return.
FINDERS = _build_word_set(
    "query check select pick choose resolve load match details detail info status latest next current"
)

_CONJUNCTIONS = _build_word_set("and or then")
_WRITES = MAKERS | OTHER_WRITES
_EITHER = MAKERS_OR_NOUNS | WRITES_OR_NOUNS


@lru_cache(maxsize=4096)
def is_read_tool(name: str) -> bool:
    words = split_words(name)
    verb = next((index for index, word in enumerate(words) if word in READS), None)
    if verb is None or not _WRITES.isdisjoint(words) or not _EITHER.isdisjoint(words[:verb]):
        return False
    return not any(word in _CONJUNCTIONS and after not in READS for word, after in itertools.pairwise(words))


@lru_cache(maxsize=4096)
def is_creating_tool(name: str) -> bool:
    words = split_words(name)
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        if word in MAKERS:
            return "or" not in rest and "if" not in rest
        if word in MAKERS_OR_NOUNS:
            is_last_noun = index > 0 and not rest
            return not is_last_noun and (READS | FINDERS | OTHER_WRITES | {"or"}).isdisjoint(rest)
        if word in READS or word in FINDERS or word in OTHER_WRITES:
            return False
    return False


# MERGED Tell a sentence from a command, a query or code. Only a sentence may be learned to be mere wording.

_LEAST_WORDS = 4
_SAMPLE = 400
_SHARE_OF_PLAIN_WORDS = 0.6
_PUNCTUATION = ".,;:!?'\"()“”\u2018\u2019"
_SIGN_OF_CODE = re.compile(r" --?[A-Za-z]|&&|[|{=\\`]|\$\(|\n(?: {2}|\t)| [.~]*/\S| [<>]+ ")
_ORDERS = frozenset({"select", "insert", "update", "delete", "drop", "alter", "create", "truncate", "grant", "with"})
_SQL = (
    r"(?is)delete from |insert into |update \S+ set |(drop|alter|create|truncate) table |select .* from \w+( where|;|$)"
)
_PROGRAMS = frozenset(
    {"git", "rm", "mv", "cp", "ls", "cat", "echo", "grep", "make", "npm", "pip", "python", "docker", "kubectl", "sudo"}
)
# A sentence that starts in lower case has to show one of these.
_SMALL_WORDS = frozenset({"the", "a", "an", "to", "is", "was", "for", "of", "and", "not", "with", "my", "it", "has"})


def is_prose(text: str) -> bool:
    if text.count(" ") < _LEAST_WORDS - 1:
        return text.endswith(("。", "\uff01", "\uff1f"))
    words = text[:_SAMPLE].split()
    if not words:
        return False
    first = words[0]
    if first in _PROGRAMS or (first.lower() in _ORDERS and (first.isupper() or re.match(_SQL, text[:_SAMPLE]))):
        return False
    if first[0].islower() and _SMALL_WORDS.isdisjoint(words):
        return False
    plain_words = sum([word.strip(_PUNCTUATION).isalpha() for word in words])
    return plain_words >= _SHARE_OF_PLAIN_WORDS * len(words) and not _SIGN_OF_CODE.search(text)
