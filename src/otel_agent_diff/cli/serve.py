"""`otel-agent-diff serve --out DIR`"""

import gc
import logging
import sys
from urllib.parse import urlsplit

import click

from otel_agent_diff.cli.options import keep_attribute_option
from otel_agent_diff.environment import TOKEN_VARIABLE, get_bearer_token
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import load_policy
from otel_agent_diff.service.config import DEFAULT_MAX_REQUEST_BYTES, ServerConfig, TimingConfig

DEFAULT_ADDRESSES = "127.0.0.1:4318", "127.0.0.1:4317"

_DEFAULT_TIMING = TimingConfig()
_SECONDS_TYPE = click.FloatRange(0, 10**8, min_open=True)
_MAX_REQUEST_MIB = 1023  # The gRPC receiver reads twice this, and gRPC's limit is below 2 GiB.
_FILE_TYPE = click.Path(exists=True, dir_okay=False)


@click.command(
    epilog=f"If {TOKEN_VARIABLE} is set, clients must send it as a bearer token. GET /health returns the status."
)
@click.option("--out", "output_directory", required=True, metavar="DIR", help="Write one card file per run here.")
@click.option("--http", "http_address", metavar="HOST:PORT", help="Default: 127.0.0.1:4318, unless --grpc is set.")
@click.option("--grpc", "grpc_address", metavar="HOST:PORT", help="Default: 127.0.0.1:4317, unless --http is set.")
@click.option("--forward", "forward_url", metavar="URL", help="Send each card's summary span to this OTLP endpoint.")
@click.option("--baseline", "baseline_path", metavar="DIR",
              help="Add each run's verdict against these baselines to its summary span.")  # fmt: skip
@click.option("--policy", "policy_path", metavar="FILE",
              help="The policy for verdicts. Its rules need no baseline. Default: the project's policy.")  # fmt: skip
@click.option(
    "--metrics", "metrics_url", metavar="URL", help="Send run and service metrics to this OTLP/HTTP endpoint."
)
@click.option("--state", "state_directory", metavar="DIR", help="Store open runs here. Default: .state in --out.")
@click.option("--quiet-for", "quiet_seconds", type=_SECONDS_TYPE, default=_DEFAULT_TIMING.quiet_seconds,
              metavar="SECONDS", show_default=True,
              help="Finalize a run this long after its last span, if its root span has arrived.")  # fmt: skip
@click.option("--timeout", "timeout_seconds", type=_SECONDS_TYPE, default=_DEFAULT_TIMING.timeout_seconds,
              metavar="SECONDS", show_default=True,
              help="Finalize any other run this long after its last span, as unfinished.")  # fmt: skip
@click.option("--retention", "retention_seconds", type=_SECONDS_TYPE, default=_DEFAULT_TIMING.retention_seconds,
              metavar="SECONDS", show_default=True,
              help="Update a run's card with spans that arrive within this time of its last span.")  # fmt: skip
@click.option("--case-attribute", metavar="ATTRIBUTE",
              help="The attribute that names a run's case. Default: test.case.name.")  # fmt: skip
@keep_attribute_option
@click.option("--max-request-size", "max_request_mib", type=click.IntRange(1, _MAX_REQUEST_MIB), metavar="MIB",
              default=DEFAULT_MAX_REQUEST_BYTES >> 20, show_default=True,
              help="Reject a request above this many MiB, before or after decompression.")  # fmt: skip
@click.option("--tls-cert", "certificate_path", type=_FILE_TYPE, metavar="FILE", help="Serve TLS with this PEM file.")
@click.option("--tls-key", "key_path", type=_FILE_TYPE, metavar="FILE", help="The private key, if in a separate file.")
def command(
    output_directory: str,
    http_address: str | None,
    grpc_address: str | None,
    forward_url: str | None,
    baseline_path: str | None,
    policy_path: str | None,
    metrics_url: str | None,
    state_directory: str | None,
    quiet_seconds: float,
    timeout_seconds: float,
    retention_seconds: float,
    case_attribute: str | None,
    keep_attributes: tuple[str, ...],
    max_request_mib: int,
    certificate_path: str | None,
    key_path: str | None,
) -> int:
    """Receive OTLP and write a card for each run.

    Accepts traces and logs, as a stage of a Collector pipeline.
    """
    if baseline_path and not forward_url:
        raise InputError("--baseline requires --forward: verdicts are sent on summary spans.", "add --forward URL")
    if policy_path and not baseline_path and not load_policy(policy_path).rules:
        raise InputError(
            f"--policy requires --baseline, because {policy_path} has no [[rules]].", "add --baseline DIR, or a rule"
        )
    if key_path and not certificate_path:
        raise InputError("--tls-key requires --tls-cert.", "add --tls-cert FILE")
    for option, seconds in (("--timeout", timeout_seconds), ("--retention", retention_seconds)):
        if not quiet_seconds <= seconds:
            raise InputError(
                f"{option} {seconds:g} is shorter than --quiet-for {quiet_seconds:g}.",
                f"set {option} to at least {quiet_seconds:g}",
            )
    for option, url in (("--forward", forward_url), ("--metrics", metrics_url)):
        if url and not _is_http_url(url):
            raise InputError(f"{option} {url} is not a valid URL.", "use http://HOST:PORT or https://HOST:PORT")
    if (token := get_bearer_token()) is not None and not token.strip():
        raise InputError(f"{TOKEN_VARIABLE} is empty, which would disable authentication.", "set a value, or unset it")
    if not http_address and not grpc_address:
        http_address, grpc_address = DEFAULT_ADDRESSES
    if sys.version_info >= (3, 15):  # An import during a request fails if connections hold all file descriptors.
        sys.set_lazy_imports_filter(lambda *_: False)
    # Imported here because `--help` imports every command, and gRPC and Uvicorn are slow to import.
    from otel_agent_diff.listeners import ListenerConfig
    from otel_agent_diff.service.startup import run_server

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("otel_agent_diff").setLevel(logging.INFO)
    gc.set_threshold(20_000)  # Most objects of a request are freed by reference counting before a collection helps.
    gc.freeze()  # Collections then skip the modules imported above.
    gc.enable()
    run_server(
        ServerConfig(
            output_directory=output_directory,
            state_directory=state_directory,
            timing=TimingConfig(quiet_seconds, timeout_seconds, retention_seconds),
            bearer_token=token and token.strip(),
            forward_url=forward_url,
            baseline_path=baseline_path,
            policy_path=policy_path,
            metrics_url=metrics_url,
            case_attribute=case_attribute,
            keep_attributes=keep_attributes,
            max_request_bytes=max_request_mib << 20,
        ),
        ListenerConfig(http=http_address, grpc=grpc_address, certificate_path=certificate_path, key_path=key_path),
    )
    return 0


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
