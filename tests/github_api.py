"""A loopback stand-in for the parts of GitHub's REST API that the action's comment uses."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "test-token"
COMMIT = "c0ffee1" * 5


class GitHubApi:
    """Pull request 7 of the repository shop/agent."""

    def __init__(self):
        self.url = ""
        self.user = {"login": "github-actions[bot]", "type": "Bot"}  # The owner of `TOKEN`.
        self.comments = []
        self.write_error_status = None

    def handle_request(self, method, path, query, payload):
        """Return the response's status and JSON value."""
        if method != "GET" and self.write_error_status:
            return self.write_error_status, {"message": "Resource not accessible by integration"}
        match method, *path.removeprefix("/api/v3/").split("/"):
            case "GET", "user":
                return (403, {}) if self.user["type"] == "Bot" else (200, self.user)
            case "GET", "repos", "shop", "agent", "pulls", "7":
                return 200, {"head": {"sha": COMMIT}}
            case "GET", "repos", "shop", "agent", "issues", "7", "comments":
                page_size = min(int(query.get("per_page", 30)), 100)
                return 200, self.comments[(int(query.get("page", 1)) - 1) * page_size :][:page_size]
            case "POST", "repos", "shop", "agent", "issues", "7", "comments":
                self.comments.append({"id": len(self.comments) + 1, "user": self.user, "body": payload["body"]})
                return 201, self.comments[-1]
            case "PATCH", "repos", "shop", "agent", "issues", "comments", comment_id:
                comment = next(comment for comment in self.comments if comment["id"] == int(comment_id))
                comment["body"] = payload["body"]
                return 200, comment
        return 404, {}


@contextmanager
def serve_github_api():
    api = GitHubApi()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, value = 401, {}
            if self.headers["Authorization"] == f"Bearer {TOKEN}":
                query = dict(parse_qsl(url.query))
                status, value = api.handle_request(self.command, url.path, query, json.loads(body or "null"))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        do_POST = do_PATCH = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
