"""What the log shows of a provider's own response: its text, its tokens and what those cost."""

import contextlib
from typing import Any, Final

ANTHROPICS_CACHE: Final = ("cache_read_input_tokens", "cache_creation_input_tokens")
# The fields whose sum is each count, as OpenAI's two interfaces, Anthropic and Google name them.
FIELDS: Final = {
    "input": ("input_tokens", "prompt_tokens", "promptTokenCount", *ANTHROPICS_CACHE),
    "output": ("output_tokens", "completion_tokens", "candidatesTokenCount", "thoughtsTokenCount"),
    "cached": ("cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount"),
}  # fmt: skip
HOLDERS: Final = ("output", "choices", "candidates", "message", "content", "parts", "text")


def summary(response: Any, model: str) -> dict[str, Any]:
    """The `text` and `usage` of a response's JSON, as a `Reply` has them."""
    found: dict[str, Any] = {"text": text_of(response)}
    if not isinstance(response, dict):
        return found
    usage = response.get("usage") or response.get("usageMetadata") or response.get("usage_metadata")
    if isinstance(usage, dict):
        counts = usage | (usage.get("input_tokens_details") or usage.get("prompt_tokens_details") or {})
        counts = {name: count for name, count in counts.items() if type(count) is int}
        found["usage"] = {key: sum(counts.get(name, 0) for name in names) for key, names in FIELDS.items()}
        model = model or str(response.get("model") or response.get("modelVersion") or "")
        found["usage"] |= cost(model, found["usage"], counts.get("cache_creation_input_tokens", 0))
    return found


def text_of(part: Any) -> str:
    if isinstance(part, list):
        return "".join(map(text_of, part))
    if isinstance(part, dict) and not (part.get("type") == "reasoning" or part.get("thought")):
        return text_of(next((part[name] for name in HOLDERS if name in part), None))
    return part if isinstance(part, str) else ""


def cost(model: str, usage: dict[str, Any], written: int = 0) -> dict[str, float]:
    """`usd`, if genai-prices is installed and lists the model, which may be named as `provider:name`."""
    with contextlib.suppress(ImportError, LookupError, ValueError):
        import genai_prices

        used = genai_prices.Usage(
            input_tokens=usage.get("input"),
            output_tokens=usage.get("output"),
            cache_read_tokens=usage.get("cached"),
            cache_write_tokens=written,
        )
        provider, _, name = model.partition(":")
        return {
            "usd": float(
                genai_prices.calc_price(used, name or model, provider_id=(name and provider) or None).total_price
            )
        }
    return {}
