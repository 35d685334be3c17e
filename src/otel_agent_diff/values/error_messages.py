"""Classify an error by its type and message: was the call rejected before it ran, or may it have taken effect?"""

import re

_MAX_EXCERPT_LENGTH = 4096  # Of each end of a message.

_TIMEOUT_PATTERN = r"time[d ]?[ _-]?out|deadline|took too long|no response|(?:not|n't) respond"
_CONNECTION_PATTERN = (
    r"connect(?:ion)?[ _-]?(?:was |has been )?(?:reset|lost|closed|abort|drop|broke|terminat|interrupt|error|fail)"
    r"|lost (?:the )?connection|disconnect(?:ed|ion)|broken ?pipe|econn(?:reset|aborted)|\bepipe|socket"
    r"|network[ _]?(?:error|fail)|unexpected eof|remote end closed|gone away|fetch failed|incomplete ?read"
    r"|\beof\b|forcibly closed|(?:stream|channel|transport) (?:was |is )?(?:closed|reset)|abort ?error"
    r"|(?:context|request|operation) (?:was )?(?:cancell?ed|aborted)"
)
_SERVER_ERROR_PATTERN = (
    r"server[ _]?error|internal[ _]?(?:error|failure)|bad[ _]?gateway|(?:service|server|temporarily)[ _]?unavailable"
    r"|upstream|\b5xx|(?:http(?:/[\d.]{1,3})?|status|code|error|returned|responded with)\W{1,4}5\d\d\b"
    r"|-32603|fatal[ _]error|(?:^|['\"]|code = )(?:unavailable|internal|50[0234])(?:$|['\"]|: | desc)"
)
_COMPLETED_VERB_PATTERN = (
    r"(?:creat|updat|delet|remov|sav|charg|committ|appli|insert|submitt|process|transferr|debit|credit|refund|book"
    r"|post|upload|issu|plac|queu|complet|execut|succeed|deliver|import|captur)ed|sent|written|wrote"
)
_COMPLETED_WORK_PATTERN = (
    r"\balready\b(?! (?:exists?|in use|taken))|partial|halfway|midway|(?:may|might) have|went through"
    r"|duplicate (?:request|charge|transaction)"
    r"|(?:unknown|uncertain) (?:state|outcome|status)|(?:state|outcome|status) (?:is )?unknown"
    r"|rollback failed|(?:not|n't) (?:be )?(?:confirm|roll)"
    rf"|(?<!not )(?<!not be )\b(?:{_COMPLETED_VERB_PATTERN})\b"
    r"(?: \d|[^\n]{0,80}\b(?:but|before (?:fail|the|an? )|then|however)\b)"
    rf"|\b(?:was|were|been|\d+(?: \w{{1,20}})?) (?:successfully )?(?:{_COMPLETED_VERB_PATTERN})\b"
    r"|\bafter (?:\d|\w{1,20}ing\b)"
)
_POSSIBLE_EFFECT_PATTERN = f"{_TIMEOUT_PATTERN}|{_CONNECTION_PATTERN}|{_SERVER_ERROR_PATTERN}|{_COMPLETED_WORK_PATTERN}"
# JSON-RPC's codes are for an invalid request, an unknown method and invalid parameters.
_VALIDATION_TYPE_PATTERN = (
    r"validation|zoderror|schemaerror|invalid_?(?:tool_?)?(?:argument|input|param)|nosuchtool|toolnotfound"
    r"|toolinvocationerror|^-3260[012]$"
)
_VALIDATION_MESSAGE_PATTERN = (
    r"validation[ _]?(?:error|failed)|invalid (?:tool |json )?(?:arguments?|input|param(?:eter)?s?)\b"
    r"|did not match expected schema|is not a valid tool|unknown tool"
)
# What a tool returns is validated after the tool has run.
_OUTPUT_VALIDATION_PATTERN = (
    r"(?:response|output|result)[ _]?(?:validation|schema)|errors? for \w{0,60}(?:response|output|result)\b"
)


def indicates_possible_effect(message: str) -> bool:
    """Return whether `message` names a timeout, a lost connection, a server error or work already done."""
    return bool(re.search(_POSSIBLE_EFFECT_PATTERN, _get_excerpt(message)))


def is_validation_error(error_type: str, message: str) -> bool:
    """Return whether `error_type` or `message` shows that the arguments of a call were rejected."""
    error_type, message = _get_excerpt(error_type), _get_excerpt(message)
    if re.search(_OUTPUT_VALIDATION_PATTERN, f"{error_type}\n{message}"):
        return False
    is_validation = re.search(_VALIDATION_TYPE_PATTERN, error_type) or re.search(_VALIDATION_MESSAGE_PATTERN, message)
    # A validation message names and quotes arguments, which may well be called `timeout`.
    unquoted_message = re.sub(r"""(?m)^[\w.]+$|'[^'\n]{0,80}'|"[^"\n]{0,80}"|`[^`\n]{0,80}`""", "", message)
    return bool(is_validation) and not indicates_possible_effect(f"{error_type}\n{unquoted_message}")


def _get_excerpt(text: str) -> str:
    if len(text) > 2 * _MAX_EXCERPT_LENGTH:
        text = f"{text[:_MAX_EXCERPT_LENGTH]}\n{text[-_MAX_EXCERPT_LENGTH:]}"
    return text.lower()
