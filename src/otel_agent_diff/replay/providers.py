"""List the model providers: their hosts, and the environment variables that hold their base URLs and API keys."""

import re
from collections.abc import Collection
from urllib.parse import urlsplit

import msgspec

from otel_agent_diff.environment import get_provider_setting
from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import ProtocolName

# The proxy's own requests are made in this thread, and must not be intercepted again.
PROXY_THREAD_NAME = "otel-agent-diff-proxy"
PLACEHOLDER_KEY = "sk-otel-agent-diff-replay-0000000000"  # Redacted like a real key if a body quotes it.
ANTHROPIC_DEFAULT_URL = "https://api.anthropic.com"
LOOPBACK_HOST = "127.0.0.1"

type Address = tuple[str, int]


class BaseUrlVariable(msgspec.Struct, frozen=True):
    name: str
    default_url: str | None = None
    # Some clients read both variables, so a default must not override the other variable's value.
    alias: str | None = None


BASE_URL_VARIABLES = (
    BaseUrlVariable("OPENAI_BASE_URL", "https://api.openai.com/v1", "OPENAI_API_BASE"),
    BaseUrlVariable("OPENAI_API_BASE", "https://api.openai.com/v1", "OPENAI_BASE_URL"),
    BaseUrlVariable("ANTHROPIC_BASE_URL", ANTHROPIC_DEFAULT_URL, "ANTHROPIC_API_URL"),
    BaseUrlVariable("ANTHROPIC_API_URL", ANTHROPIC_DEFAULT_URL, "ANTHROPIC_BASE_URL"),
    BaseUrlVariable("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
    BaseUrlVariable("GROQ_BASE_URL", "https://api.groq.com"),
    BaseUrlVariable("CO_API_URL", "https://api.cohere.com"),
    BaseUrlVariable("OLLAMA_HOST", "http://127.0.0.1:11434"),
    BaseUrlVariable("OLLAMA_BASE_URL"),
    BaseUrlVariable("AZURE_OPENAI_ENDPOINT"),
    BaseUrlVariable("GOOGLE_VERTEX_BASE_URL"),
    BaseUrlVariable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
)
# The protocols whose clients may need each key. None is any other JSON API.
_PROTOCOLS_BY_KEY_VARIABLE: dict[str, tuple[ProtocolName | None, ...]] = {
    "OPENAI_API_KEY": ("chat", "responses"),
    "GROQ_API_KEY": ("chat",),
    "ANTHROPIC_API_KEY": ("anthropic",),
    "GOOGLE_API_KEY": ("gemini",),
    "GEMINI_API_KEY": ("gemini",),
    "GOOGLE_GENERATIVE_AI_API_KEY": ("gemini",),
    "CO_API_KEY": (None,),
    "ANTHROPIC_AUTH_TOKEN": (),
    "AZURE_OPENAI_API_KEY": (),
    "AZURE_OPENAI_AD_TOKEN": (),
    "AWS_BEARER_TOKEN_BEDROCK": (),
}
_PROVIDER_HOST_PATTERN = re.compile(
    r"""(?:.+\.)?(?:
        api\.(?:openai|anthropic|groq|cohere|deepseek|deepinfra|voyageai)\.com
      | api\.(?:cohere|mistral|x|together|fireworks|perplexity|cerebras|sambanova|moonshot|z|portkey)\.ai
      | api\.together\.xyz | codestral\.mistral\.ai | openrouter\.ai | ollama\.com | router\.huggingface\.co
      | (?:generativelanguage|(?:[a-z0-9-]+-)?aiplatform)\.googleapis\.com
      | (?:openai|services\.ai|models\.ai|inference\.ai)\.azure\.com
      | bedrock-(?:agent-)?runtime(?:-fips)?\.[a-z0-9-]+\.amazonaws\.com | bedrock-mantle\.[a-z0-9-]+\.api\.aws
      | ai-gateway\.vercel\.sh | gateway\.ai\.cloudflare\.com | models\.github\.ai | integrate\.api\.nvidia\.com
      | dashscope(?:-intl)?\.aliyuncs\.com
    )\.?""",
    re.VERBOSE | re.IGNORECASE,
)
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_OLLAMA_PORT = 11434


def resolve_base_urls() -> dict[str, str]:
    """Return the URL that each base URL variable selects now. A variable without a value or default is omitted."""
    base_urls = {}
    for variable in BASE_URL_VARIABLES:
        url = _read_base_url(variable.name) or (variable.alias and _read_base_url(variable.alias))
        if url := url or variable.default_url:
            base_urls[variable.name] = url
    return base_urls


def is_provider_address(address: Address) -> bool:
    """Return whether `address` is that of a well-known provider, or one that a base URL variable names."""
    return is_provider_host(address[0]) or address in map(parse_address, resolve_base_urls().values())


def format_address(address: tuple[str, object]) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_provider_host(host: str) -> bool:
    """Return whether `host` belongs to a well-known model provider."""
    return bool(_PROVIDER_HOST_PATTERN.fullmatch(host))


def parse_address(url: str) -> Address:
    """Return the host and port of `url`, with one name for loopback. Raises `ValueError` if it has no valid ones."""
    parts = urlsplit(url)
    if not parts.hostname or parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("the URL has no host, or an unknown scheme")
    host = LOOPBACK_HOST if parts.hostname in ("localhost", "::1", "0.0.0.0") else parts.hostname
    return host, parts.port or _DEFAULT_PORTS[parts.scheme]


def build_placeholder_keys(protocols: Collection[ProtocolName | None] | None = None) -> dict[str, str]:
    """Return a placeholder for each API key that is set, or that a client of `protocols` needs. None means all.

    Other keys stay unset, because an agent may select its provider by the keys that it finds.
    """
    names = [
        name
        for name, key_protocols in _PROTOCOLS_BY_KEY_VARIABLE.items()
        if any(protocols is None or protocol in protocols for protocol in key_protocols)
        # Tools use GOOGLE_API_KEY for Google's other APIs.
        or (get_provider_setting(name) and name != "GOOGLE_API_KEY")
    ]
    if get_provider_setting("AZURE_OPENAI_ENDPOINT"):
        names.append("AZURE_OPENAI_API_KEY")
    return dict.fromkeys(names, PLACEHOLDER_KEY)


def _read_base_url(name: str) -> str:
    url = get_provider_setting(name)
    if url and name == "OLLAMA_HOST" and "://" not in url:
        authority, separator, path = url.partition("/")
        host, port = re.sub(r":\d+$", "", authority), re.search(r":\d+$", authority)
        url = f"http://{host or LOOPBACK_HOST}{port[0] if port else f':{_OLLAMA_PORT}'}{separator}{path}"
    if url:
        try:
            parse_address(url)
        except ValueError:
            # The value is not shown, because it may be a misplaced credential.
            raise InputError(
                f"{name} is not a valid URL.", "set it to http[s]://HOST[:PORT][/PATH], or unset it"
            ) from None
    return url
