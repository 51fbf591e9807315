"""Why a provider gave no reply, and whether asking again could help."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai import exceptions as ai

from logos.events.errors import sentence
from logos.events.values import clean
from logos.models.hosted.endpoint import Endpoint
from logos.tools import ModelError
from logos.tools.secrets import SPELLINGS, Substitution

MAX_QUOTE = 400
SHORTEST_MASKED = 4  # Masking a shorter value would garble a message, and so give the value away.
MAX_WAIT_SECONDS = 366 * 86400  # A longer Retry-After is taken for nonsense.
PASSING_STATUSES = (408, 409, 429)
TOO_LARGE = ("was sent more than fits", "Lower its `window` option, or give the server a larger one.")
POISONED = "If one message or result is the cause, take it out with `logos context SESSION --exclude SEQ`."

# Few providers have a code for a request that is too large, and each has its own words, under any status.
OVERFLOW = re.compile(
    r"""
    exceed_context_size | context_(length|window)_exceeded | request_too_large | string_above_max_length
    | (prompt|input|request|messages?)( \s (is|was|are|token|length))* \s too \s (long|large)
    | (exceed|longer \s than|greater \s than|larger \s than|less \s than|too \s large \s for) .{0,60}
      (context \s (length|size|window|limit) | model \s (length|token \s limit) | max_model_len)
    | context \s (length|size|window) .{0,30} exceed
    | (prompt|input) \s (exceeds|length|token \s count|tokens) .{0,60} (max|limit|exceed)
    | maximum \s (context|prompt) \s length | range \s of \s input \s length
    | inputs` \s (tokens \s \+|must \s have \s less) | max_tokens \s must \s be \s at \s least \s 1, \s got \s -
    | (total \s message|request \s payload) \s size .{0,30} exceeds | too \s many \s total \s text \s bytes
    | '(messages|input)': \s array \s too \s long | prompt \s? 超长
    """,
    re.IGNORECASE | re.VERBOSE,
)

# The first match decides: the error, whether to retry, what happened and the way out.
CAUSES: list[tuple[type[Exception], bool, str, str]] = [
    (ai.ModelAuthenticationError, False, "refused the key", "Check {key}."),
    (ai.ModelNotFoundError, False, "was not found", "Check the model's name and address."),
    (ai.ModelQuotaExceededError, False, "has no quota left", "Check the account's plan and billing."),
    (ai.ModelContextWindowExceededError, False, *TOO_LARGE),
    (ai.ModelRateLimitError, True, "is rate limited", ""),
    (ai.ModelUnavailableError, True, "is overloaded or down", ""),
    (ai.ModelConnectionError, True, "lost or could not open its connection to {host}", ""),
    (ai.UserError, False, "cannot take this request", ""),
]


def explain(error: Exception, endpoint: Endpoint, answering: bool) -> ModelError:
    """`answering` says that the provider had accepted the request and begun its reply."""
    status = status_of(error)
    retry, what, advice = classify(error, status, answering)
    host = urlsplit(endpoint.url).netloc.rpartition("@")[2] if endpoint.url else endpoint.provider
    what, advice = what.format(host=host), advice.format(key=endpoint.key_variable)
    if isinstance(error, ai.ModelAuthenticationError) and not (endpoint.key or endpoint.is_trusted):
        advice = f'No key is sent to a base_url unless you name it, as in api_key_env = "{endpoint.key_variable}".'
    said = quote(message_in(getattr(error, "body", None)) or str(error) or type(error).__name__, endpoint)
    message = f"{endpoint.name} {what}{f' (HTTP {status})' if status else ''}: {said} {advice}"
    after = retry_after(error) if retry else None
    return ModelError(message.rstrip(), retry=retry, after=after, overflow=what == TOO_LARGE[0])


def status_of(error: Exception) -> int | None:
    return error.status_code if isinstance(error, ai.ModelHTTPError) else None


def classify(error: Exception, status: int | None, answering: bool) -> tuple[bool, str, str]:
    if is_overflow(error, status):
        return False, *TOO_LARGE
    for kind, retry, what, advice in CAUSES:
        if isinstance(error, kind):
            return retry, what, advice
    if status is not None and (status >= 500 or status in PASSING_STATUSES):
        return True, "failed", ""
    if status is not None or isinstance(error, ai.ModelRequestRejectedError):
        return False, "refused the request", POISONED * (status == 400)
    if answering or isinstance(error, ai.AgentRunError):
        return True, "sent a broken reply", ""
    return False, "could not be asked", "Check its settings."


def is_overflow(error: Exception, status: int | None) -> bool:
    if status == 429 or isinstance(error, ai.ModelRateLimitError | ai.ModelQuotaExceededError):
        return "Request too large" in str(error)  # Above a whole minute's limit.
    return status == 413 or (status not in (401, 402) and bool(OVERFLOW.search(words_of(error))))


def words_of(error: Exception) -> str:
    """An error's message and codes. The rest of its body may repeat the request, and so say anything."""
    body = getattr(error, "body", None)
    return " ".join(within(body)) if body else str(error)


def within(body: object) -> list[str]:
    if isinstance(body, dict):
        body = [body.get(key) for key in ("error", "message", "detail", "msg", "type", "code", "metadata", "raw")]
    if isinstance(body, list):
        return [text for item in body for text in within(item)]
    return [body] if isinstance(body, str) else []


def too_large(endpoint: Endpoint, why: str) -> ModelError:
    return ModelError(f"{endpoint.name} {TOO_LARGE[0]}: {why} {TOO_LARGE[1]}", overflow=True)


def cut_short(endpoint: Endpoint) -> ModelError:
    return ModelError(f"The stream from {endpoint.name} ended before its reply did.", retry=True)


def retry_after(error: Exception) -> float | None:
    """pydantic-ai reads whole seconds, dates and `retry-after-ms`. This adds fractions and Gemini's way."""
    headers = getattr(error, "headers", None) or {}
    hints: list[Any] = [getattr(error, "retry_after", None), headers.get("retry-after")]
    match getattr(error, "body", None):
        case {"error": {"details": list(details)}}:
            hints += [str(d.get("retryDelay")).removesuffix("s") for d in details if isinstance(d, dict)]
    for hint in hints:
        with suppress(TypeError, ValueError):
            if 0 <= float(hint) <= MAX_WAIT_SECONDS:
                return float(hint)
    return None


def message_in(body: object) -> str:
    match body:
        case str(text) | {"message": str(text)} | {"detail": str(text)}:
            return text
        case {"error": inner} | [inner, *_]:
            return message_in(inner)
    return ""


def quote(text: str, endpoint: Endpoint) -> str:
    """A provider's words as one short, printable sentence. Some repeat the key that they refuse."""
    spellings = {spell(value) for value in endpoint.credentials for spell in SPELLINGS.values()}
    if masks := {spelling: "[key]" for spelling in spellings if len(spelling) >= SHORTEST_MASKED}:
        text = Substitution(masks)(text)
    line = " ".join("".join(c if c.isprintable() else " " for c in clean(text[: 4 * MAX_QUOTE])).split())
    return f"{line[:MAX_QUOTE]}..." if len(line) > MAX_QUOTE else sentence(line)
