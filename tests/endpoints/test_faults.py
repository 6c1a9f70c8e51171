import time
from email.utils import formatdate

import orjson
import pytest

from switchpoint.endpoints.faults import refusal, retry_after


def wrapped(message, **fields):
    return {"error": {"message": message, **fields}}


BODIES = {
    "openai overflow": (400, wrapped("Too long.", code="context_length_exceeded"), "overflow"),
    "vllm overflow": (400, wrapped("This model's maximum context length is 4096"), "overflow"),
    "sglang overflow": (
        400,
        {"message": "The input (9000 tokens) is longer than the model's context length (4096)."},
        "overflow",
    ),
    "sglang input limit": (
        400,
        {"message": "Input length (9000 tokens) exceeds the maximum allowed length (4090)."},
        "overflow",
    ),
    "llama.cpp overflow": (500, wrapped("no room", type="exceed_context_size_error"), "overflow"),
    "llama.cpp shared cache": (500, wrapped("Context size has been exceeded."), "overloaded"),
    "long id relabelled": (
        400,
        wrapped(
            "ContextWindowExceededError: Invalid 'messages[2].tool_calls[0].id': string too long"
        ),
        "bad_request",
    ),
    "overflow words in a rate limit": (429, wrapped("maximum context length"), "rate_limit"),
    "overflow words from a proxy": (502, wrapped("maximum context length"), "server"),
    "openai quota": (429, wrapped("Check your plan.", type="insufficient_quota"), "account"),
    "deepseek balance": (402, wrapped("Insufficient Balance"), "account"),
    "litellm budget 400": (400, wrapped("Budget has been exceeded! Current cost: 11"), "account"),
    "litellm budget 429": (429, wrapped("ExceededBudget: over", type="budget_exceeded"), "account"),
    "rate limit": (429, wrapped("Slow down"), "rate_limit"),
    "wrong key": (401, wrapped("Unauthorized"), "auth"),
    "wrong key as 400": (400, [wrapped("API key not valid. Please pass a valid one.")], "auth"),
    "wrong model": (404, wrapped("The model `x` does not exist"), "not_found"),
    "wrong model as 400": (400, wrapped("x is not a valid model ID"), "not_found"),
    "redirect": (307, "", "not_found"),
    "azure filter": (400, wrapped("Filtered.", code="content_filter"), "content_filter"),
    "moderation": (403, wrapped("x requires moderation. Your input was flagged"), "content_filter"),
    "refused parameter": (400, wrapped("Unsupported parameter: 'temperature'"), "bad_request"),
    "nan in logprobs": (500, wrapped("Out of range float values are not JSON compliant"), "server"),
    "html": (503, "<html>down</html>", "server"),
    "inner 502": (200, wrapped("Provider returned error", code=502), "server"),
    "inner 429": (200, wrapped("Provider is busy", code=429), "rate_limit"),
    "inner 402": (200, wrapped("Pay up", code=402), "account"),
    "inner with no code": (200, {"error": "something broke"}, "server"),
}


@pytest.mark.parametrize(("status", "body", "reason"), BODIES.values(), ids=BODIES)
def test_errors_are_told_apart(status, body, reason):
    raw = body.encode() if isinstance(body, str) else orjson.dumps(body)
    assert refusal(status, raw, {}).reason == reason


def test_a_402_with_retry_after_passes():
    fault = refusal(402, orjson.dumps(wrapped("insufficient credits")), {"retry-after": "3"})
    assert (fault.reason, fault.wait) == ("rate_limit", 3)


def test_retry_after_in_each_spelling():
    assert retry_after({"retry-after": "130"}) == 130
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    date = formatdate(time.time() + 100, usegmt=True)
    assert retry_after({"retry-after": date}) == pytest.approx(100, abs=20)
    assert [retry_after({"retry-after": text}) for text in ("", "soon", "nan", "-1")] == [None] * 4
