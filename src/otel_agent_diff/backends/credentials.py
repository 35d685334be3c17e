"""Bind the headers that authenticate a request to the origin that they were configured for."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from otel_agent_diff.backends.urls import BackendUrl, parse_url
from otel_agent_diff.environment import BACKEND_HEADERS_VARIABLE, BACKEND_URL_VARIABLE, get_backend_setting
from otel_agent_diff.errors import InputError

GENERIC_CREDENTIAL_HINT = f"set {BACKEND_HEADERS_VARIABLE} to NAME=VALUE,… and {BACKEND_URL_VARIABLE} to this server"


@dataclass(frozen=True)
class Credential:
    source: str  # Where the secret was configured, for messages.
    origin: str  # Empty if no valid URL was configured.
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)  # A server may echo these in an error message.

    def is_valid_for(self, origin: str) -> bool:
        """Return whether `origin` is the configured one, or its upgrade from HTTP to HTTPS."""
        return origin in (self.origin, self.origin.replace("http://", "https://"))


def read_bearer_credentials(variable: str, url: str) -> list[Credential]:
    """Return the token in `variable`, if it is set, for the server at `url`."""
    token = get_backend_setting(variable)
    return [Credential(variable, _get_origin(url), {"authorization": f"Bearer {token}"}, (token,))] if token else []


def read_basic_credentials(user_variable: str, password_variable: str, url: str) -> list[Credential]:
    """Return the user and the password in the two variables, if both are set, for the server at `url`."""
    user, password = get_backend_setting(user_variable), get_backend_setting(password_variable)
    return [_build_basic_credential(password_variable, _get_origin(url), user, password)] if user and password else []


def read_header_credentials(variable: str, url: str) -> list[Credential]:
    """Return the headers in `variable`, which has the syntax of OTEL_EXPORTER_OTLP_HEADERS, for the server at `url`."""
    pairs = [entry.partition("=") for entry in get_backend_setting(variable).split(",") if entry.strip()]
    # An entry without a separator is kept, so that `merge_headers` reports it.
    headers = {name.strip().lower() if separator else "": unquote(value).strip() for name, separator, value in pairs}
    secrets = tuple(value.rpartition(" ")[2] for value in headers.values())
    return [Credential(variable, _get_origin(url), headers, secrets)] if headers else []


def read_generic_credentials(url: BackendUrl) -> list[Credential]:
    """Return the credentials that apply to any kind of backend: the configured headers, and the user of `url`."""
    credentials = read_header_credentials(BACKEND_HEADERS_VARIABLE, get_backend_setting(BACKEND_URL_VARIABLE))
    if url.user_and_password:
        credentials.append(_build_basic_credential("the URL's password", url.origin, *url.user_and_password))
    return credentials


def merge_headers(credentials: Iterable[Credential], origin: str) -> dict[str, str]:
    """Return the headers of those `credentials` that are valid for `origin`. A later credential takes precedence."""
    headers = {}
    for credential in credentials:
        for name, value in credential.headers.items() if credential.is_valid_for(origin) else ():
            # The HTTP client's own error would quote the value.
            text = name + value
            if not (name.replace("-", "").replace("_", "").isalnum() and text.isascii() and text.isprintable()):
                raise InputError(
                    f"{credential.source} cannot be sent as an HTTP header.",
                    "use only printable ASCII characters, and write a list of headers as NAME=VALUE,NAME=VALUE",
                )
            headers[name] = value
    return headers


def _build_basic_credential(source: str, origin: str, user: str, password: str) -> Credential:
    token = b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()
    return Credential(source, origin, {"authorization": f"Basic {token}"}, (token, password or user))


def _get_origin(url: str) -> str:
    with suppress(InputError):
        return parse_url(url).origin
    return ""
