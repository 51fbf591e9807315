"""The window that a server really has. People who run their own choose it, whatever the model could take."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from logos.models.hosted.endpoint import Endpoint

HOSTED_WINDOW = 128_000
CUSTOM_WINDOW = 32_768  # Servers that people run themselves tend to be set up with less.
OLLAMA_PORT = 11434
OLLAMA_WINDOW = 4096  # Its default on most machines.
ASK_SECONDS = 5.0
LOAD_SECONDS = 120.0
SMALLEST = 256  # A lower figure in an error is taken for something else.
STATED = re.compile(r"(?:n_ctx['\"]?: |context size \(|maximum (?:context|model) length (?:is|of) )(\d+)")
PIECE = re.compile(r"[A-Za-z][a-z]{0,3}|\S")  # Tokenizers seldom cut a text finer than this.


class ServerWindow:
    def __init__(self, endpoint: Endpoint, listed: int | None, changed: Callable[[int], None]) -> None:
        self.endpoint, self._changed = endpoint, changed
        address = urlsplit(endpoint.url or "")
        self._is_cloud = address.hostname == "ollama.com" or endpoint.model.endswith((":cloud", "-cloud"))
        # Every other server refuses a request that is too large. Ollama cuts it and says nothing.
        self.cuts = not self._is_cloud and (endpoint.provider == "ollama" or address.port == OLLAMA_PORT)
        self._root = address._replace(path=address.path.rstrip("/").removesuffix("/v1"), query="").geturl()
        self._query = address.query
        self.served = self._ollamas() if self.cuts else self._vllms() if endpoint.provider == "vllm" else None
        self._assumed = OLLAMA_WINDOW if self.cuts else listed or (CUSTOM_WINDOW if endpoint.url else HOSTED_WINDOW)

    @property
    def tokens(self) -> int:
        return min(filter(None, (self.endpoint.options.window, self.served)), default=self._assumed)

    def learn(self, served: int | None) -> None:
        before, self.served = self.tokens, served or self.served
        if self.tokens != before:
            self._changed(self.tokens)

    def learn_from(self, refusal: str) -> None:
        if self.endpoint.url and (stated := STATED.search(refusal)) and SMALLEST <= int(stated[1]) < self.tokens:
            self.learn(int(stated[1]))

    def _request(self, path: str, body: Any, seconds: float) -> dict[str, Any]:
        headers = {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}
        return {
            "method": "POST" if body else "GET",
            "url": self._root + path + (self._query and f"?{self._query}"),
            "json": body,
            "headers": headers | self.endpoint.options.settings.get("extra_headers", {}),
            "timeout": httpx2.Timeout(seconds, connect=ASK_SECONDS),
        }

    def _fetch(self, path: str, body: Any = None, seconds: float = ASK_SECONDS) -> Any:
        """None from a server that is down, or has no such page. A call to the model will say what is wrong."""
        with suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
            return httpx2.request(**self._request(path, body, seconds)).raise_for_status().json()
        return None

    def _vllms(self) -> int | None:
        return figure(self._fetch("/v1/models"), "data", "id", self.endpoint.model, "max_model_len")

    def _loaded(self) -> int | None:
        return figure(self._fetch("/api/ps"), "models", "name", self.endpoint.model, "context_length")

    def _ollamas(self) -> int | None:
        """Ollama settles the window as it loads a model, by the memory that it finds."""
        if loaded := self._loaded():
            return loaded
        model = {"model": self.endpoint.model}
        shown = self._fetch("/api/show", model)
        own = re.search(r"num_ctx\s+(\d+)", str(shown.get("parameters"))) if isinstance(shown, dict) else None
        if own:
            trained = re.search(r"\.context_length': (\d+)", str(shown.get("model_info"))) or own
            return min(int(own[1]), int(trained[1]))
        self._fetch("/api/generate", model, LOAD_SECONDS)  # With no prompt, this only loads it.
        return self._loaded()

    async def refresh(self) -> None:
        """Ollama may have been down, or started again with another window."""
        if self.cuts:
            self.learn(await asyncio.to_thread(self._ollamas))

    async def recognise(self, fingerprint: str | None) -> bool:
        """Whether this reply shows that what was taken for some other server is Ollama."""
        if fingerprint != "fp_ollama" or self.cuts or self._is_cloud:
            return False
        served = await asyncio.to_thread(self._loaded)
        self.cuts = served is not None  # Else it is behind a gateway, and cannot be asked.
        self.learn(served)
        return self.cuts

    async def would_cut(self, body: dict[str, Any], http: httpx2.AsyncClient) -> bool:
        """Only Ollama's own API can be told not to cut. What it reads there stays cached for the real request."""
        messages = [as_ollama(message) for message in body["messages"]]
        images = sum(len(message["images"]) for message in messages)
        text = json.dumps([body.get("tools"), [m | {"images": None} for m in messages]], ensure_ascii=False)
        if not images and len(PIECE.findall(text)) < (self.served or self.tokens):
            return False
        trial = {"model": body["model"], "messages": messages, "tools": body.get("tools"), "truncate": False}
        trial |= {"stream": False, "options": {"num_predict": 1}}
        answer = await http.request(**self._request("/api/chat", trial, self.endpoint.options.timeout))
        if answer.status_code == 400 and "context" in answer.text:
            return True
        return not answer.is_success and len(text) > 4 * (self.served or self.tokens)


def as_ollama(message: dict[str, Any]) -> dict[str, Any]:
    content = message.get("content") or ""
    parts: list[Any] = [{"text": content}] if isinstance(content, str) else content
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return {
        "role": message["role"],
        "content": "\n".join(part["text"] for part in parts if "text" in part),
        "thinking": message.get("reasoning") or "",
        "images": [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part],
        "tool_calls": [{"function": call | {"arguments": json.loads(call["arguments"])}} for call in calls],
    }


def figure(listing: Any, key: str, name_key: str, name: str, figure_key: str) -> int | None:
    """A model's figure in a server's list of models."""
    with suppress(TypeError, LookupError, ValueError):
        for model in listing[key]:
            if str(model[name_key]).lower().removesuffix(":latest") == name.lower().removesuffix(":latest"):
                return max(0, int(model[figure_key])) or None
    return None
