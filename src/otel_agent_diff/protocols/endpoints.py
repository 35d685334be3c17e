"""Recognize the paths of model APIs, and reduce a URL to an endpoint that holds no credential."""

import hashlib
import ipaddress
import re
from urllib.parse import SplitResult, parse_qsl, urlencode

from otel_agent_diff.protocols.model import ProtocolName
from otel_agent_diff.values.classification import is_credential_name

# These are also collections of other APIs, in which they usually follow a resource's id instead of a base path.
AMBIGUOUS_PATHS = ("/messages", "/responses")

# Each pattern matches the end of a path. The rest belongs to the base URL, or names a Vertex AI project and location.
_DEPLOYMENT = r"(?:/deployments/[^/]+)?"  # On Azure, it selects the model.
_MODEL_PATH_PATTERNS: tuple[tuple[ProtocolName, str], ...] = (
    ("chat", rf"{_DEPLOYMENT}/chat/completions$"),
    ("responses", rf"{_DEPLOYMENT}/responses$"),
    ("anthropic", r"/messages$"),
    ("gemini", r"/(?:models|tunedModels|endpoints)/[^:]+:(?:generate|streamGenerate)Content$"),
    ("anthropic", r"(?<=/publishers/anthropic)/models/(?!count-tokens:)[^/:]+:(?:raw|streamRaw)Predict$"),
    ("chat", r"(?<=/publishers/mistralai)/models/[^/:]+:(?:raw|streamRaw)Predict$"),
)
_OTHER_PROVIDER_PATH_PATTERN = (
    rf"(?:{_DEPLOYMENT}/embeddings|/messages/count_tokens|/responses/(?:compact|input_tokens|resp_[^/]+(?:/\w+)?)"
    r"|/models/[^/:]+:(?:countTokens|embedContent|batchEmbedContents)|/models/count-tokens:rawPredict)$"
)
_BASE_PATH_PATTERN = r"(?i)(?:/[a-z_-]+)?|.*/(?:v\d\w*|openai|anthropic|deployments/[^/]+)"
_SIGNATURE_NAME_PATTERN = r"(?i)sig|signature|x-(?:amz|goog)-(?:signature|date)|oauth_(?:signature|nonce|timestamp)"
# These name a credential in some APIs and a resource in others, so their values are hashed and still compared.
_AMBIGUOUS_NAME_PATTERN = r"(?i)key|token|auth|jwt|pwd|pass|app_?(?:id|key)|code"
_WEBHOOK_SECRET_PATTERN = r"(/services/T\w+/B\w+/|/api/webhooks/\d+/|/bot\d+(?::|%3A))([\w-]{20,})"
_MIN_SECRET_CODE_LENGTH = 16  # A shorter `code` is a country's or a product's, not an authorization code.
_DEFAULT_PORTS = {"http": ":80", "ws": ":80", "https": ":443", "wss": ":443"}


def detect_protocol(path: str) -> ProtocolName | None:
    """Return the protocol that `path` suggests. `build_request` also checks the method and the body."""
    path = path.partition("?")[0]
    protocol, suffix = match_model_path(path)
    if suffix in AMBIGUOUS_PATHS:
        return protocol if re.fullmatch(_BASE_PATH_PATTERN, _normalize_path(path).removesuffix(suffix)) else None
    return protocol


def match_model_path(path: str) -> tuple[ProtocolName | None, str]:
    """Return the protocol whose path `path` ends in, and that suffix."""
    path = _normalize_path(path)
    for protocol, pattern in _MODEL_PATH_PATTERNS:
        if match := re.search(pattern, path):
            return protocol, match[0]
    return None, ""


def format_endpoint(method: str, url: SplitResult, model_path: str) -> str:
    """Return the endpoint of `url`. `model_path` is the suffix from `match_model_path`, if it is a model request."""
    if not model_path and (match := re.search(_OTHER_PROVIDER_PATH_PATTERN, _normalize_path(url.path))):
        model_path = match[0]
    path = re.sub(_WEBHOOK_SECRET_PATTERN, lambda match: match[1] + _hash_secret(match[2]), url.path) or "/"
    query = _normalize_query(url.query, is_google_api=bool(model_path) or url.netloc.endswith(".googleapis.com"))
    return f"{method.upper()} {model_path or _normalize_host(url) + path}{'?' if query else ''}{query}"


def is_provider_endpoint(endpoint: str) -> bool:
    """Return whether `endpoint` belongs to a model provider's API, as that of an embedding request also does."""
    return endpoint.partition(" ")[2].startswith("/")


def _normalize_path(path: str) -> str:
    return path.rstrip("/").replace("%3A", ":").replace("%3a", ":")


def _normalize_host(url: SplitResult) -> str:
    host = url.hostname or "localhost"
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if is_loopback:
        return "localhost"  # A test server has another port in every run.
    return url.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(url.scheme, ""))


def _normalize_query(query: str, is_google_api: bool) -> str:
    """Sort `query` by name and remove its credentials. The values of a repeated name keep their order."""
    pairs = []
    for name, value in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
        is_google_key = name == "key" and (is_google_api or value.startswith("AIza"))
        if is_google_key or is_credential_name(name) or re.fullmatch(_SIGNATURE_NAME_PATTERN, name):
            continue
        is_short_code = name == "code" and len(value) < _MIN_SECRET_CODE_LENGTH
        may_be_secret = value and re.fullmatch(_AMBIGUOUS_NAME_PATTERN, name) and not is_short_code
        pairs.append((name, _hash_secret(value) if may_be_secret else value))
    return urlencode(sorted(pairs, key=lambda pair: pair[0]), safe="/:,@", errors="surrogateescape")


def _hash_secret(value: str) -> str:
    return "sha256-" + hashlib.sha256(value.encode(errors="surrogateescape")).hexdigest()[:12]
