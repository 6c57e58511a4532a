"""The replies that HAProxy gives by itself, as parts of its configuration."""

from __future__ import annotations

import json

BODY_LIMIT = 32 << 20
RETRY_AFTER = 10


def error(kind: str, code: str, message: str) -> str:
    """Return an error's body, in the shape that both OpenAI's and Anthropic's clients read."""
    return json.dumps({"type": "error", "error": {"type": kind, "code": code, "param": None, "message": message}})


def fixed_reply(status: int, body: str) -> str:
    return f"status {status} content-type application/json string '{body}'"


def over_limit(limit: str, words: str, retry_after: str) -> str:
    body = error("rate_limit_error", "rate_limit_exceeded", f"this key may make %[var(txn.{limit})] requests {words}")
    return f"status 429 content-type application/json lf-string '{body}' hdr Retry-After {retry_after}"


def table_reply(status: int, entry: str, table: str) -> str:
    """Return a reply whose body is in a table. `entry` is an expression for its name there."""
    return f'status {status} content-type application/json lf-string "%[{entry},map({table}),b64dec]"'


IS_DOWN = error("api_error", "server_down", "the server is down, or is being tuned; try again later")
NO_KEY = fixed_reply(401, error("authentication_error", "invalid_api_key", "the API key is missing, wrong or revoked"))
NO_ROUTE = fixed_reply(404, error("not_found_error", "not_found", "only the routes for inference are served here"))
TOO_LARGE = fixed_reply(413, error("request_too_large", "request_too_large", f"the limit is {BODY_LIMIT >> 20} MiB"))
DOWN = f"{fixed_reply(503, IS_DOWN)} hdr Retry-After {RETRY_AFTER}"
HEALTHY = fixed_reply(200, '{"status":"ok"}')
