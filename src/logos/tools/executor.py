"""The one interface by which an attempt is run: in this process, in a supervised one, or on another machine."""

from typing import Protocol

from logos.events.spec import FunctionSpec, PluginSpec
from logos.tools.frames import Answer, CallRequest


class Executor(Protocol):
    """What comes of an attempt is reported as frames, any of which may be lost. Its receipt has the last word."""

    def obstacle(self, plugin: PluginSpec, function: FunctionSpec) -> str:
        """Why it cannot run this function now, if it cannot."""

    def submit(self, plugin: PluginSpec, function: FunctionSpec, request: CallRequest) -> None: ...

    def cancel(self, id: str) -> None:
        """Ask an attempt to stop."""

    def answer(self, answer: Answer) -> None:
        """Reply to a question that a running attempt has asked about the log."""

    def forget(self, id: str) -> None:
        """The attempt's outcome has been logged."""

    async def stop(self) -> None: ...
