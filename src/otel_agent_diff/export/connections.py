"""Select the proxy, the trusted certificates and the redirect target of an HTTP request."""

import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx2

from otel_agent_diff.environment import get_no_proxy

MAX_REDIRECTS = 5


def create_tls_context(ca_path: str | None) -> ssl.SSLContext:
    """Trust the file or directory `ca_path`, or else the default certificates. Raises `OSError` if it is invalid."""
    if not ca_path:
        return httpx2.create_ssl_context()
    if Path(ca_path).is_dir():
        return ssl.create_default_context(capath=ca_path)
    return ssl.create_default_context(cafile=ca_path)


def resolve_redirect(url: httpx2.URL, location: str) -> httpx2.URL | None:
    """Return the target of a redirect from `url`, or None if `location` is invalid or leaves HTTPS."""
    with suppress(httpx2.InvalidURL, ValueError):
        target = url.join(location)
        if target.host and target.scheme in ("https", url.scheme):
            return target
    return None


def find_proxy(url: httpx2.URL) -> str | None:
    """Return the proxy that the environment configures for `url`, or None."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    for entry in (get_no_proxy() or "").split(","):  # `proxy_bypass` does not match networks, such as 10.0.0.0/8.
        with suppress(ValueError):
            if ip_address(url.host) in ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"
