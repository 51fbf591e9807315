"""One attempt at a reply from a provider. Retries, fallbacks and deadlines are the kernel's."""

import asyncio
import contextlib
import functools
import json
import logging
import re
import ssl
import sys
from collections.abc import Iterator, Sequence
from typing import Any, cast

import httpx2
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, StreamedResponse, create_async_httpx2_client, infer_model
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings

from logos.events.errors import suggest
from logos.events.messages import Message, Reply, Request
from logos.events.values import clean
from logos.models.hosted import failures, native, objects, turns
from logos.models.hosted.credentials import remove_ambient
from logos.models.hosted.endings import Ending, Watched
from logos.models.hosted.endpoint import Endpoint, Wire
from logos.models.hosted.pictures import GEMINI_TYPES, Pictures, images_in
from logos.models.hosted.prices import Tariff
from logos.models.hosted.schemas import Schemas, leave_tools_alone
from logos.models.hosted.windows import ServerWindow
from logos.tools import Call, ModelError

NO_KEY = "none"  # The SDKs insist on one, and given none would look in the environment themselves.
SDK_OWNERS = ("openai", "openai-chat", "anthropic")  # Other providers only borrow OpenAI's SDK.
POOL_SIZE = 16
AT_ONCE = 16
# pydantic-ai would refuse this before asking, but a gateway in front of OpenAI may well allow it.
OVERCAUTIOUS = "openai_chat_function_tools_require_reasoning_off"
ABOUT_PICTURES = re.compile(r"image|\bvision|multi-?modal|mmproj|pdf|document|\bfile", re.IGNORECASE)

DEFAULTS: dict[Wire, dict[str, Any]] = {
    "responses": {"openai_store": False},  # The log is the only state.
    "anthropic": {"cache": True},
}
RETRYING = ("chat", "responses", "anthropic")  # Their SDKs retry unless they are told not to.

# Gemini's SDK warns the user of its own attempt to read a call as text.
logging.getLogger("google_genai.types").setLevel(logging.ERROR)


class Refused(Exception):
    """A provider would not take a request. `words` are its own."""

    def __init__(self, error: ModelError, status: int | None, words: str) -> None:
        self.error = error
        is_bad = not error.overflow and status in (400, 415, 422)
        error.rejected = is_bad
        is_named = not error.overflow and status in (None, 400, 403, 404, 422, 500)
        self.blames_reasoning = is_bad and bool(re.search(r"signature|encrypted|reasoning|thinking", words, re.I))
        self.may_blame_pictures = is_bad or status == 413 or (is_named and bool(ABOUT_PICTURES.search(words)))


class Client:
    _loop: asyncio.AbstractEventLoop | None = None

    def __init__(self, endpoint: Endpoint, tariff: Tariff, window: ServerWindow, given: Model | None = None) -> None:
        self.endpoint, self.tariff, self.window = endpoint, tariff, window
        self.asked = given or self._connect()
        self._is_ours, self._free = given is None, [self.asked] * POOL_SIZE
        self.model = next(objects.members(self.asked))
        profile = cast(dict[str, Any], self.model.profile)
        profile.pop(OVERCAUTIOUS, None)
        self.settings = settings_for(endpoint)
        if given and endpoint.wire in RETRYING:  # Its client is the user's, so each request gets a copy.
            self.settings = ModelSettings(max_retries=0) | self.settings
        self.schemas = Schemas(endpoint, self.model, self.settings, self._is_ours)
        types = GEMINI_TYPES if endpoint.wire == "gemini" else profile.get("supported_image_media_types")
        reads = profile.get("supports_document_input", True) and not window.cuts
        self.pictures = Pictures(types, profile.get("supports_image_input", True), reads)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    def _connect(self) -> Model:
        endpoint = self.endpoint
        provider: Any = infer_provider_class(endpoint.provider)
        url, _, self.query = (endpoint.url or "").partition("?")
        usual = create_async_httpx2_client(transport=httpx2.AsyncBaseTransport())  # Only for its settings.
        http = httpx2.AsyncClient(
            verify=self._tls, timeout=usual.timeout, headers=usual.headers, event_hooks=usual.event_hooks
        )
        self.http = http
        http.event_hooks["request"].append(self._amend)
        model: Any = infer_model(
            f"{endpoint.provider}:{endpoint.model}",
            lambda _: provider(api_key=endpoint.key or NO_KEY, base_url=url or None, http_client=http),
        )
        model.profile.pop(OVERCAUTIOUS, None)
        leave_tools_alone(model)
        if endpoint.wire in RETRYING:
            model.client.max_retries = 0
        if endpoint.wire == "chat":
            send_as_it_is(model.client.chat.completions, "messages")
        elif endpoint.wire == "responses":
            send_as_it_is(model.client.responses, "input")
        return cast(Model, model)

    @contextlib.contextmanager
    def _lend(self) -> Iterator[Model]:
        """Each request makes a pool look at all of its connections, so many small pools cost far less than one."""
        self._free = self._free or [self._connect() if self._is_ours else self.asked] * POOL_SIZE
        model = self._free.pop()
        try:
            yield model
        finally:
            self._free.append(model)

    async def _amend(self, request: httpx2.Request) -> None:
        if self.query:  # The SDKs would put their path after it.
            request.url = request.url.copy_merge_params(self.query)
        endpoint = self.endpoint
        if not (endpoint.is_trusted and endpoint.provider in SDK_OWNERS):
            chosen = endpoint.options.settings.get("extra_headers", {})
            remove_ambient(request.headers, endpoint.wire, endpoint.key or NO_KEY, chosen)
        may_cut = self.window.cuts and request.url.path.endswith("/chat/completions")
        if may_cut and await self.window.would_cut(json.loads(request.content), self.http):
            raise self._cut()

    def _cut(self) -> ModelError:
        why = f"Ollama would cut it to {self.window.served or self.window.tokens:,} tokens (OLLAMA_CONTEXT_LENGTH)."
        return failures.too_large(self.endpoint, why)

    async def ask(self, messages: Sequence[Message], request: Request, call: Call) -> Reply:
        """A request that is refused for its pictures or its old reasoning is sent again with less of them."""
        await self._take_turn()
        objects.drop_stale_connections(self.asked)
        await self.window.refresh()
        count, sent = len(images_in(messages)), None
        first: Refused | None = None
        began = step = self.pictures.first_step(messages)
        while True:
            fitted = await asyncio.to_thread(self.pictures.fit, messages, step) if count else messages
            try:
                if first and fitted == sent:
                    raise first
                sent = fitted
                reply = await self._send(fitted, request, call)
                break
            except Refused as refused:
                first = first or refused
                if refused.blames_reasoning and (bare := native.without(messages)) != list(messages):
                    messages = bare
                elif refused.may_blame_pictures and (further := step.next(count)):
                    step = further
                else:
                    raise (first if refused.may_blame_pictures else refused).error from None
        if step != began:
            self.pictures.remember(messages, step)
            less = (
                f"without {step.dropped} of its {count} pictures and files" if step.dropped else "with smaller pictures"
            )
            print(f"Warning: A request was sent again {less}. {first and first.error}", file=sys.stderr)
        return reply

    async def _take_turn(self) -> None:
        """Let only a few requests begin in each turn of the loop.

        Hundreds that began together would all be sent at the very end, and their connections could time out meanwhile.
        """
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._beginning = loop, asyncio.Semaphore(AT_ONCE)
        async with self._beginning:
            await asyncio.sleep(0)

    async def _send(self, messages: Sequence[Message], request: Request, call: Call) -> Reply:
        instructions, history = turns.translate(messages, self.endpoint, self.model)
        parameters = self.schemas.parameters(instructions, request)
        stream, ending = None, Ending(self.endpoint)
        settings = self.settings | self._tool_choice(messages, request)
        how: dict[str, Any] = {"model_settings": settings, "model_request_parameters": parameters, "instrument": False}
        try:
            with self._lend() as model:
                if objects.streams(model):
                    async with model_request_stream(model, history, **how) as stream:
                        response = await self._read(stream, ending, call)
                else:
                    response = await model_request(model, history, **how)
        except Exception as error:
            raise self._explain(error, stream) from None  # The cause is left off because it may quote the key.
        is_unchecked = await self.window.recognise(ending.fingerprint)
        if is_unchecked and sum(len(message.text.encode()) for message in messages) > (self.window.served or 0):
            raise ModelError(f"{self.endpoint.name} is Ollama, which may have cut the request.", retry=True, after=0)
        if self.window.cuts and response.usage.input_tokens == self.window.served:
            raise self._cut()  # An Ollama too old to say so beforehand.
        ending.require_whole(response, self.window.served or self.window.tokens)
        reply = native.to_reply(response, self.endpoint.name)
        reply.usage = self.tariff.bill(response.usage)
        return reply

    def _tool_choice(self, messages: Sequence[Message], request: Request) -> ModelSettings:
        """A call is forced only until one has been made, or the model could never answer."""
        choice: Any = self.settings.get("tool_choice")
        last = next((message for message in reversed(messages) if message.role == "assistant"), None)
        if choice in (None, "auto", "none"):
            return {}
        if not request.tools or (last and last.calls):
            return {"tool_choice": "auto"}
        names, offered = [choice] if isinstance(choice, str) else choice, [tool.name for tool in request.tools]
        if choice == "required" or not isinstance(names, list):
            return {}
        for name in (name for name in names if name not in offered):
            raise ModelError(f"The tool_choice of {self.endpoint.name} names {name!r}. {suggest(name, offered)}")
        return {"tool_choice": names}

    def _explain(self, error: Exception, stream: StreamedResponse | None) -> Exception:
        while isinstance(error, ExceptionGroup):  # Of a model that has tried several.
            error = error.exceptions[-1]
        cause: BaseException | None = error
        while cause:  # The SDKs wrap what `_amend` raises.
            if isinstance(cause, ModelError):
                return cause
            cause = cause.__cause__
        explained = failures.explain(error, self.endpoint, answering=stream is not None)
        if explained.overflow:
            self.window.learn_from(str(error))
        if stream and stream.get().parts:
            return explained
        return Refused(explained, failures.status_of(error), failures.words_of(error))

    async def _read(self, stream: StreamedResponse, ending: Ending, call: Call) -> ai.ModelResponse:
        if self.endpoint.wire == "chat":
            from logos.models.hosted import chat  # Imports OpenAI's SDK.

            chat.mend(stream, ending, call)
        elif self.endpoint.wire in ("responses", "anthropic"):
            vars(stream)["_response"] = Watched(vars(stream)["_response"], ending)
        async for event in stream:
            match event:
                case (
                    ai.PartStartEvent(part=ai.TextPart(content=text))
                    | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                ):
                    if text:
                        call.stream(clean(text))
                case ai.PartStartEvent() | ai.PartDeltaEvent():
                    call.stream()
        return stream.get()


def send_as_it_is(route: Any, history: str) -> None:
    """OpenAI's SDK walks each message against its type hints, to no end, unless it comes in `extra_body`."""
    create = route.create

    async def send(**fields: Any) -> Any:
        large = {name: fields[name] for name in (history, "tools") if isinstance(fields.get(name), list)}
        extra = large | (fields.get("extra_body") or {})
        return await create(**fields | {name: [] for name in large} | {"extra_body": extra})

    route.create = send


def settings_for(endpoint: Endpoint) -> ModelSettings:
    options = endpoint.options
    settings = {
        **DEFAULTS.get(endpoint.wire, {}),
        "timeout": options.timeout + 60,  # So that the kernel's deadline is the one that passes.
        "framing_announcement": "never",  # Words of pydantic-ai's own, put before the user's instructions.
    }
    if endpoint.wire == "other":  # It may warn of a setting that it lacks.
        del settings["timeout"]
    if endpoint.provider == "openrouter":
        settings["cache"] = True  # For the models behind it that need asking.
    if options.max_output:
        settings["max_tokens"] = options.max_output
    return cast(ModelSettings, settings | options.settings)
