"""Create or update the GitHub Action's pull-request comment. `action.yml` runs this module with `python -m`.

The comment only repeats the job summary, so an API error is a warning and never fails the job.
"""

import sys
from hashlib import sha256
from itertools import count
from typing import BinaryIO

import click
import httpx2
import msgspec

_PAGE_SIZE = 100
_TIMEOUT_SECONDS = 30
_PERMISSION_HINT = "the token needs `pull-requests: write`, which a pull request from a fork or Dependabot lacks"


class _User(msgspec.Struct):
    login: str
    type: str


class _Comment(msgspec.Struct):
    id: int
    user: _User | None = None
    body: str | None = None


class _Commit(msgspec.Struct):
    sha: str


class _PullRequest(msgspec.Struct):
    head: _Commit


@click.command()
@click.argument("report", type=click.File("rb"))
@click.option("--api-url", required=True)
@click.option("--repository", required=True, help="OWNER/NAME")
@click.option("--number", type=int, required=True, help="The number of the pull request.")
@click.option("--commit", required=True, help="The head commit that was compared.")
@click.option("--key", required=True, help="Identifies the comment among those of this action.")
@click.option("--links", required=True, help="Markdown to append to REPORT.")
def command(report: BinaryIO, api_url: str, repository: str, number: int, commit: str, key: str, links: str) -> None:
    """Make the Markdown in REPORT the comment with `--key`. The token is read from stdin."""
    marker = f"<!-- otel-agent-diff {sha256(key.encode(errors='surrogatepass')).hexdigest()[:16]} -->"
    body = f"{marker}\n\n{report.read().decode(errors='replace')}\n{links} · commit {commit}\n"
    headers = {"Authorization": f"Bearer {sys.stdin.read().strip()}", "Accept": "application/vnd.github+json"}
    try:
        with httpx2.Client(base_url=api_url, headers=headers, timeout=_TIMEOUT_SECONDS) as client:
            click.echo(_write_comment(client, f"repos/{repository}", number, commit, marker, body))
    except httpx2.HTTPStatusError as error:
        status = error.response.status_code
        _print_warning(f"the API returned HTTP {status}" + (f"; {_PERMISSION_HINT}" if status in (403, 404) else ""))
    except (httpx2.HTTPError, msgspec.DecodeError) as error:
        _print_warning(f"the API request failed with {type(error).__name__}")  # Its message may quote the token.


def _write_comment(
    client: httpx2.Client, repository_path: str, number: int, commit: str, marker: str, body: str
) -> str:
    """Write `body` to the comment that starts with `marker`, or to a new one. Return a line for the job's log."""
    response = client.get(f"{repository_path}/pulls/{number}").raise_for_status()
    if msgspec.json.decode(response.content, type=_PullRequest).head.sha != commit:
        return f"The comment was not changed: {commit} is no longer the head of the pull request."
    comments_path = f"{repository_path}/issues/{number}/comments"
    if comment := _find_comment(client, comments_path, marker):
        client.patch(f"{repository_path}/issues/comments/{comment.id}", json={"body": body}).raise_for_status()
        return "Updated the pull-request comment."
    client.post(comments_path, json={"body": body}).raise_for_status()
    return "Created the pull-request comment."


def _find_comment(client: httpx2.Client, comments_path: str, marker: str) -> _Comment | None:
    """Return the first comment that starts with `marker` and is by the token's user: anyone can copy a marker."""
    response = client.get("user")  # Forbidden for the token of a workflow or an app, whose user is a bot.
    is_bot = response.status_code == 403
    login = None if is_bot else msgspec.json.decode(response.raise_for_status().content, type=_User).login
    for page_number in count(1):
        response = client.get(comments_path, params={"per_page": _PAGE_SIZE, "page": page_number}).raise_for_status()
        comments = msgspec.json.decode(response.content, type=list[_Comment])
        for comment in comments:
            is_own = comment.user and (comment.user.type == "Bot" if is_bot else comment.user.login == login)
            if is_own and (comment.body or "").startswith(marker):
                return comment
        if len(comments) < _PAGE_SIZE:
            break
    return None


def _print_warning(reason: str) -> None:
    click.echo(f"::warning::The pull-request comment was not written: {reason}. The job summary has the report.")


if __name__ == "__main__":
    command()
