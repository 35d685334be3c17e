"""Digest strings, numbers and constants into the tokens of fields."""

from collections.abc import Callable

from otel_agent_diff.values import dynamic, tokens
from otel_agent_diff.values.classification import is_prose
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.passwords import CREDENTIAL_PLACEHOLDER, may_contain_password
from otel_agent_diff.values.placeholders import contains_placeholder
from otel_agent_diff.values.tokens import Token, make_token

# The field's tokens; the same with durations masked, if it has any; and the token and timestamp of each dynamic value.
ScalarDigest = tuple[str, str | None, tuple[tuple[Token, dynamic.TimestampValue | None], ...]]


def digest_string(text: str, is_identifier: bool, hasher: Hasher, has_password: bool = False) -> ScalarDigest:
    """Digest `text`. `has_password` adds a token which records that a password was removed from it."""
    if not text or text == CREDENTIAL_PLACEHOLDER:
        return make_token(tokens.SECRET_CLASS if text else tokens.EMPTY_CLASS, hasher.hash_short(text)), None, ()
    masked_text, matches = dynamic.mask_dynamic_values(text)
    if is_identifier and (not matches or {token_class for token_class, _, _ in matches} == {tokens.TIME_CLASS}):
        token = make_token(tokens.ID_CLASS, hasher.hash_short(text))
        return token, None, ((token, None),)
    dynamic_tokens = (
        tuple([(make_token(token_class, hasher.hash_short(value)), time) for token_class, value, time in matches])
        if matches
        else ()
    )
    if matches and masked_text == dynamic.MASK:
        return dynamic_tokens[0][0], None, dynamic_tokens
    normalized_text = dynamic.mask_durations(masked_text)  # The class must not depend on the format of a duration.
    text_class = _get_text_class(normalized_text)
    suffix = tokens.join_tokens(["", *[token for token, _ in dynamic_tokens]]) if matches else ""
    if has_password:
        suffix = tokens.join_tokens([suffix, digest_string(CREDENTIAL_PLACEHOLDER, False, hasher)[0]])
    return (
        make_token(text_class, hasher.hash_short(masked_text)) + suffix,
        None if normalized_text == masked_text else make_token(text_class, hasher.hash_short(normalized_text)) + suffix,
        dynamic_tokens,
    )


def digest_number(number: float, is_identifier: bool, hasher: Hasher) -> ScalarDigest:
    digest = hasher.hash_short(_format_number(number))
    timestamp = None if is_identifier else dynamic.parse_epoch(number)
    if is_identifier or timestamp:
        token = make_token(tokens.SERIAL_CLASS if is_identifier else tokens.TIME_CLASS, digest)
        return token, None, ((token, timestamp),)
    return make_token(tokens.NUMBER_CLASS, digest), None, ()


def digest_constant(value: object, hasher: Hasher) -> ScalarDigest:
    """Digest a boolean, None, or an empty list or object."""
    token_class = "null" if value is None else "boolean" if type(value) is bool else tokens.EMPTY_CLASS
    return make_token(token_class, hasher.hash_short(dynamic.MASK + repr(value))), None, ()


def digest_plain_numbers(numbers: list[float], is_identifier: bool, hasher: Hasher) -> dict[object, str]:
    """Return the field that `digest_number` gives each of `numbers`, or {} if any may be a timestamp."""
    if not numbers or (not is_identifier and max(numbers) >= dynamic.MIN_EPOCH):
        return {}
    distinct_numbers = dict.fromkeys(numbers)
    prefix = make_token(tokens.SERIAL_CLASS if is_identifier else tokens.NUMBER_CLASS, "")
    digests = hasher.hash_all(map(_format_number, distinct_numbers))
    return dict(zip(distinct_numbers, map(prefix.__add__, digests), strict=True))


def digest_plain_strings(
    texts: list[str], is_identifier: bool, hasher: Hasher, mask_text: Callable[[str], str]
) -> dict[object, str]:
    """Return the field that `digest_string` gives each nonempty one of `texts`, or {} if any has a part to mask."""
    distinct_texts = list(filter(None, dict.fromkeys(texts)))
    # No pattern matches across lines, so one search covers all texts. The first text usually decides sooner.
    for lines in ("".join(distinct_texts[:1]), "\n".join(distinct_texts)):
        if may_contain_password(lines) or CREDENTIAL_PLACEHOLDER in lines:
            return {}
        if dynamic.mask_durations(dynamic.mask_dynamic_values(mask_text(lines))[0]) != lines:
            return {}
    if any(map(contains_placeholder, distinct_texts)):
        return {}
    classes = [tokens.ID_CLASS] * len(distinct_texts) if is_identifier else map(_get_text_class, distinct_texts)
    return dict(zip(distinct_texts, map(make_token, classes, hasher.hash_all(distinct_texts)), strict=True))


def _format_number(number: float) -> str:
    return str(int(number) if type(number) is float and number.is_integer() else number)


def _get_text_class(text: str) -> str:
    return tokens.PROSE_CLASS if is_prose(text) else tokens.TEXT_CLASS
