"""Telling one server error from another, by its body as much as by its status."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from switchpoint.schemas import jsontext
from switchpoint.schemas.errors import CallFault

# Faults that every later call would meet too, each with its fix.
FIXES = {
    "auth": "check the key that api_key_env names",
    "account": "top up the account or raise its limit",
    "not_found": "check base_url and model",
}

_WORDINGS = {  # the first match wins
    "account": r"insufficient.(quota|balance|credits|funds)|budget.{0,12}exceeded|exceeded.?budget"
    r"|credit balance is too low|billing_hard_limit",
    # LiteLLM has relabelled OpenAI's refusal of a long tool call id as an overflow.
    "bad_request": r"(tool_call_id|tool_calls.{1,8}id).{0,6}string too long",
    "overflow": r"context.length.exceeded|maximum context length|exceed_context_size_error"
    r"|exceeds the (available context size|context window|maximum allowed length)"
    r"|longer than the (model's context length|maximum model length)|prompt is too long"
    r"|ContextWindowExceeded|exceeds the maximum number of tokens",
    # llama.cpp aborts all slots that share a full cache, whatever each request's own size.
    "overloaded": r"context size has been exceeded",
    "content_filter": r"content.filter|content.management.policy|content.policy.violation"
    r"|flagged.{0,40}(moderation|policy)|moderation.{0,80}flagged",
    "auth": r"invalid.api.key|api key not valid|incorrect api key",
    "not_found": r"model_not_found|not a valid model|invalid model name|model not exist"
    r"|model\b.{0,120}(does not exist|not found)",
}
_PATTERNS = {reason: re.compile(text, re.IGNORECASE) for reason, text in _WORDINGS.items()}
_BY_STATUS = {401: "auth", 402: "account", 403: "auth", 404: "not_found", 405: "not_found"}
_BY_STATUS |= {408: "server", 409: "server", 425: "server", 429: "rate_limit", 529: "overloaded"}
_READ = 4000


class Refusal(CallFault):
    """An error response. `wait` is how long the server asked to be left alone."""

    wait: float | None = None


def refusal(status: int, body: bytes, headers: Mapping[str, str]) -> Refusal:
    text = body[:_READ].decode(errors="replace")
    inner_status, message = _unwrap(body, text)
    code = inner_status or 500 if status == 200 else status
    wait = retry_after(headers)
    reason = next((r for r, pattern in _PATTERNS.items() if pattern.search(text)), None)
    # A label of the model needs more than a phrase inside a rate limit or a gateway's error.
    if reason is None or (reason != "account" and (code == 429 or code > 500)):
        by_class = "server" if code >= 500 else "bad_request" if code >= 400 else "not_found"
        reason = _BY_STATUS.get(code, by_class)
    if code == 402 and wait is not None:  # OpenRouter's passing kind: too much is in flight
        reason = "rate_limit"
    fault = Refusal(reason, f"HTTP {status}: {' '.join(message.split())}")
    fault.wait = wait
    return fault


def _unwrap(body: bytes, text: str) -> tuple[int | None, str]:
    """The status and the message inside an error body. SGLang's has no `error` wrapper."""
    try:
        data: Any = jsontext.loads(body)
    except (ValueError, RecursionError):
        return None, text
    error = data.get("error") or data if isinstance(data, dict) else data
    if not isinstance(error, dict):
        return None, str(error)[:_READ]
    code = str(error.get("code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    return status, str(error.get("message") or text)[:_READ]


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds from `retry-after-ms`, or from `Retry-After` as seconds or as a date."""
    for name, scale in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * scale
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0.0)
    except ValueError:
        return None
