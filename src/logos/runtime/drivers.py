"""The executor for what a driver brings: the run of its own code, and the functions that it calls through Logos."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final

from logos.config import driven
from logos.events.errors import Conflict, LogosError, UsageError
from logos.events.event import Event, root_of
from logos.events.spec import FunctionSpec, PluginSpec
from logos.kernel.state import OpenCall
from logos.runtime.executors import Executors
from logos.runtime.loaded_agent import LoadedAgent
from logos.runtime.worker import Worker
from logos.session import Session
from logos.tools.bodies import Body
from logos.tools.frames import Answer, CallAborted, CallRequest
from logos.tools.functions import Tool

if TYPE_CHECKING:
    from logos.runtime.driver import Driver  # Imported where it is used, since most runtimes have none.

ASKED: Final = ("tool", "model", "value")
NOT_RUNNING: Final = "Its code is not running. Run that again, and it goes on from here."
TAKEN: Final = "{} was lost to another process, or with the log. Run it again."


class Drivers:
    def __init__(self, worker: Worker, executors: Executors, find: Callable[[str, str], LoadedAgent | None]) -> None:
        self._worker, self._find = worker, find
        self._in_process, self._report = executors.in_process, executors.report
        self.live: dict[str, Driver] = {}
        self.expected: dict[str, asyncio.Future[Driver]] = {}  # Blocks that are being entered.
        self._entries: dict[str, asyncio.Future[Any]] = {}  # By their attempt.
        self._brought: dict[str, dict[str, Tool[..., Any]]] = {}  # For inverses, by session.

    def obstacle(self, plugin: PluginSpec, function: FunctionSpec) -> str:
        return ""

    def can_supply(self, session: Session, call: OpenCall) -> bool:
        with contextlib.suppress(UsageError):
            self._agent(session, call)
            return call.kind in ("driver", *ASKED) or bool(self._tool(session, call.name))
        return False

    def _agent(self, session: Session, call: OpenCall) -> LoadedAgent:
        loaded, settings = self._find(session.name, session.state.agent), session.index.settings
        if loaded and (call.kind != "driver" or loaded.config.entry or session.name in self.expected):
            return loaded
        if settings.entry and settings.source and not self._worker.store.imported(session.name):
            driven.imported(settings.source)  # It says what is wrong.
        if settings.entry:
            raise UsageError(f"The code of {settings.name} is not here. Give it to `logos worker -c` or a Runtime.")
        raise UsageError(NOT_RUNNING)

    def _tool(self, session: Session, name: str) -> Tool[..., Any]:
        """The one that the session was given, or else that its driver brought, or else today's from its file."""
        loaded, driver = self._find(session.name, session.state.agent), self.live.get(session.name)
        brought = driver.tools if driver else self._brought.get(session.name, {})
        found = next((tool for tool in loaded.config.supplied if tool.name == name), None) if loaded else None
        source = [] if self._worker.store.imported(session.name) else session.index.tools[name].source
        found = found or brought.get(name) or (driven.imported(source) if source else None)
        if isinstance(found, Tool):
            return found
        raise UsageError(f"The code of {name} is not here. Put it at the top of a module, or in an entry's tools=.")

    def submit(self, plugin: PluginSpec, function: FunctionSpec, request: CallRequest) -> None:
        attempt = self._worker.attempts.open[request.id]
        session, call = attempt.session, attempt.call
        context = self._in_process.contexts.get(root_of(session.name), self._in_process.context).copy()
        try:
            loaded, driver = self._agent(session, call), self.live.get(session.name)
            if call.kind == "driver":
                from logos.runtime.driver import Driver

                return context.run(self._drive, Driver(self._worker, loaded, session, int(call.caller), request.id))
            if call.kind not in ASKED:
                return self._in_process.submit_body(plugin, request, Body(self._tool(session, call.name), context))
            if driver and (body := driver.body_of(call)):
                return self._in_process.submit_body(plugin, request, body)
            return self._report(CallAborted(request.id))  # Its asker has gone since this was decided.
        except UsageError as error:
            return self._report(CallAborted(request.id, unavailable=str(error)))
        except RuntimeError:
            return self._report(CallAborted(request.id, unavailable="The event loop of its caller has closed."))

    def _drive(self, driver: Driver) -> None:
        name, loaded = driver.session.name, self._find(driver.session.name, driver.session.state.agent)
        self.live[name] = driver
        if block := self.expected.pop(name, None):
            return block.set_result(driver)
        assert loaded and loaded.config.entry and loaded.index.settings.entry
        from logos.runtime.session_api import run_entry

        run = run_entry(driver, loaded.config.entry, loaded.index.settings.entry)
        self._entries[id := driver.attempt] = asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(run, self._in_process.caller)
        )
        return self._entries[id].add_done_callback(lambda _: self._entries.pop(id))

    def committed(self, session: str, events: Sequence[Event]) -> None:
        if driver := self.live.get(root_of(session)):
            driver.committed(events if driver.session.name == session else ())

    def failed(self, session: str, error: Exception) -> None:
        if block := self.expected.pop(session, None):
            block.set_exception(error)
        elif driver := self.live.get(session):
            self._stop(driver, error if isinstance(error, LogosError) else LogosError(f"{session} failed: {error!r}"))

    def _driver(self, id: str) -> Driver | None:
        attempt = self._worker.attempts.open.get(id)
        driver = self.live.get(attempt.session.name) if attempt and attempt.call.kind == "driver" else None
        return driver if driver and driver.attempt == id else None

    def cancel(self, id: str) -> None:
        if not (driver := self._driver(id)):
            return self._in_process.cancel(id)
        state, name = driver.session.state, driver.session.name
        why = f"{name} was {'cancelled' if state.cancel else 'undone'}." if state.stop else TAKEN.format(name)
        return self._stop(driver, Conflict(why))

    def _stop(self, driver: Driver, error: LogosError, interrupts: bool = True) -> None:
        name = driver.session.name
        if interrupts and (entry := self._entries.get(driver.attempt)):
            entry.cancel()
        if reversible := {key: tool for key, tool in driver.tools.items() if tool.roles.keys() - {"tool"}}:
            self._brought[name] = self._brought.get(name, {}) | reversible
        del self.live[name]
        driver.stop(error)

    def answer(self, answer: Answer) -> None:
        self._in_process.answer(answer)

    def forget(self, id: str) -> None:
        if driver := self._driver(id):
            self._stop(driver, UsageError(f"That turn of {driver.session.name} has been left."), interrupts=False)
        self._in_process.forget(id)

    async def stop(self) -> None:
        for name in [*self.expected, *self.live]:
            self.failed(name, LogosError("The runtime was closed."))
