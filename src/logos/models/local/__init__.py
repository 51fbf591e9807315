"""The embedded model: `local`, or `local:REPO_OR_FOLDER`. It needs no key, server or compiler."""

import asyncio
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from logos import extras
from logos.events.errors import UsageError
from logos.events.messages import Message, Reply, Request
from logos.models.local.limits import MAX_OUTPUT, TIMEOUT_SECONDS, WINDOW
from logos.tools import Call, Function, Model, ModelError, Port

if TYPE_CHECKING:
    from logos.models.local.engine import Decoder

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REPOSITORY = re.compile(r"\w[\w.-]{0,95}/\w([\w.-]{0,94}\w)?", re.ASCII)


def plugin(name: str = "local", port: Port | None = None) -> list[Function]:
    local = LocalModel(locate(name, port.folder if port else ""))
    extras.require("local", "The embedded model")
    return [Model(local.reply, name=name, window=WINDOW, max_output=MAX_OUTPUT, price=(0, 0), timeout=TIMEOUT_SECONDS)]


def locate(name: str, start: str) -> str | Path:
    """The repository or the folder that a model's name stands for."""
    if name == "local":
        return DEFAULT
    prefix, _, source = name.partition(":")
    if prefix != "local" or not source:
        raise UsageError(f"{name!r} names no embedded model. Use local, local:OWNER/REPO or local:FOLDER.")
    folder = Path(start, os.path.expanduser(source))
    if os.path.isdir(folder):
        if not (folder / "config.json").is_file():
            raise UsageError(f"{folder} has no config.json. Name a model's folder, in the Hugging Face layout.")
        return folder.resolve()
    if not REPOSITORY.fullmatch(source) or ".." in source or "--" in source:
        raise UsageError(f"There is no folder {source}, and it is not a repository's name such as {DEFAULT}.")
    return source


class Abandoned(BaseException):
    """Unwinds the work for a call that was cancelled. No handler of errors may catch it."""


class LocalModel:
    """Serves calls in order on one thread, which alone touches the engine."""

    def __init__(self, source: str | Path) -> None:
        self.source = source
        self._thread = ThreadPoolExecutor(1, "local-model")
        self._decoders: tuple[Decoder, Decoder] | None = None

    async def reply(self, messages: Sequence[Message], request: Request, call: Call) -> Reply:
        loop, over = asyncio.get_running_loop(), threading.Event()

        def stream(text: str = "") -> None:
            if over.is_set():
                raise Abandoned
            loop.call_soon_threadsafe(call.stream, text)

        try:
            return await loop.run_in_executor(self._thread, self._reply, messages, request, stream)
        finally:
            over.set()

    def _reply(self, messages: Sequence[Message], request: Request, stream: Callable[..., None]) -> Reply:
        # Both libraries read these as they are imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from logos.models.local.cache import converted
        from logos.models.local.engine import Decoder, LoadedModel
        from logos.models.local.respond import Responder

        if not self._decoders:
            folder = converted(self.source, stream)
            try:
                engine = LoadedModel(folder)
            except Exception as error:  # onnxruntime's errors share no narrower base.
                cause = str(error).partition("\n")[0]
                raise ModelError(f"Could not load {folder}. Delete it to have it made again. {cause}") from None
            # One for chats and one for worksheets, so that neither evicts the other's prompt.
            self._decoders = Decoder(engine), Decoder(engine)
        return Responder(*self._decoders, messages, request, stream).reply()
