import asyncio
import contextlib
import logging
import os
import shlex
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from typing import Final

from logos import extras
from logos.api import Finding, Result, Runtime
from logos.cli import report
from logos.cli.driver import find
from logos.cli.options import ACTING, CHOICE, Acting, Choice, Common, OfSession
from logos.cli.screen import Screen, output, styled
from logos.cli.text import write_json
from logos.config.agent import config_of
from logos.events.errors import LogosError
from logos.history.text import count, duration

LOW_BYTES: Final = 100 * 10**6
SILENT_SECONDS: Final = 3600  # Longer than any default timeout.
MAX_SESSIONS: Final = 200
COLOURS: Final = {"ok": "green", "warning": "yellow", "problem": "bold red"}


async def doctor(*, session: OfSession = None, choice: Choice = CHOICE, common: Acting = ACTING) -> int:
    logger, warnings = logging.getLogger("logos"), dict[str, None]()

    def note(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            warnings[record.getMessage()] = None
        return record.levelno > logging.WARNING

    with Screen().capturing(), contextlib.ExitStack() as stack:
        stack.callback(logger.removeFilter, note)
        logger.addFilter(note)  # Its warnings are findings here.
        findings = [finding async for finding in examine(common, choice, session)]
    said = [finding.detail for finding in findings if finding.status != "ok"]
    unsaid = (text for text in warnings if not any(text in detail or detail in text for detail in said))
    findings[1:1] = (Finding("config", "warning", text) for text in unsaid)
    problems = sum(finding.status == "problem" for finding in findings)
    if common.json:
        write_json({"ok": not problems, "findings": findings})
        return min(problems, 1)
    indent = "\n" + " " * 18
    for finding in findings:
        head = (f"{finding.status:8}", COLOURS[finding.status]), (f"{finding.area:10}", "dim")
        fixes = ((indent + command, "bold") for command in finding.fix)
        output(styled(*head, finding.detail.replace("\n", indent), *fixes))
    output(styled((f"{count(problems, 'problem')}." if problems else "No problems.", "bold")))
    return min(problems, 1)


async def examine(common: Common, choice: Choice, session: str | None) -> AsyncIterator[Finding]:
    agent = None
    try:
        agent = await common.agent(choice, session)
    except LogosError as error:
        yield Finding("config", "problem", str(error))
    else:
        origin = config_of(agent).origin
        source = origin.file if origin else "the log" if session else "the defaults, as there is no logos.toml here"
        yield Finding("config", "ok", f"The agent {agent.name}, from {source}.")
    log, plugins = common.where, None
    later = list(examine_files(log.path)) if log.is_file else []
    if log.exists():
        try:
            async with common.runtime() as rt:
                reached = Finding("log", "ok", f"{log.label} answers.")
                later.append(await asyncio.to_thread(examine_pages, log.path) if log.is_file else reached)
                later += await examine_sessions(common, rt, session)
                plugins = await rt.diagnose(agent) if agent else None
        except LogosError as error:
            later.append(Finding("log", "problem", str(error)))
    if agent and plugins is None:
        async with Runtime(":memory:") as rt:
            plugins = await rt.diagnose(agent)
    for finding in [*(plugins or ()), *later, *examine_extras()]:
        yield finding


def examine_extras() -> Iterator[Finding]:
    if absent := [name for name in extras.NAMES if not extras.has(name)]:
        yield Finding("extras", "ok", f"Not installed: {', '.join(absent)}. To add them:", [extras.command(*absent)])


def examine_files(path: str) -> Iterator[Finding]:
    real = os.path.realpath(path)
    folder = os.path.dirname(real)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder):
        yield Finding("log", "problem", f"{path} cannot be made, because {folder} is a file. Pass another --log.")
        return
    if not os.path.exists(real):
        yield Finding("log", "ok", f"There is none at {path} yet. The first run makes it.")
    own = [place for place in (real, f"{real}-wal", f"{real}-shm", f"{real}-site") if os.path.exists(place)]
    for place in (folder, *own):
        if not os.access(place, os.R_OK | os.W_OK):
            yield Finding("log", "problem", f"You cannot write to {place}.", [shlex.join(["chmod", "u+rwX", place])])
    others = 0 if os.name == "nt" else 0o077  # Windows has no such modes.
    if shared := [place for place in own if os.path.isfile(place) and os.stat(place).st_mode & others]:
        detail = "Its permissions let other users in, and it holds every conversation."
        yield Finding("log", "warning", detail, [shlex.join(["chmod", "go=", *shared])])
    free = shutil.disk_usage(folder).free
    if free < LOW_BYTES:
        yield Finding(
            "disk", "problem", f"Only {size(free)} is free in {folder}. Free some: a full disk stops all work."
        )
    else:
        yield Finding("disk", "ok", f"{size(free)} is free.")


def examine_pages(path: str) -> Finding:
    try:
        with contextlib.closing(sqlite3.connect(path)) as db:
            [(verdict,)] = db.execute("PRAGMA integrity_check(1)").fetchall()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict == "ok":
        return Finding("log", "ok", f"{path} ({size(os.path.getsize(path))}) passes SQLite's integrity check.")
    rescue = f"sqlite3 {shlex.quote(path)} .recover | sqlite3 recovered.db"
    return Finding("log", "problem", f"{path} is damaged: {verdict}. Restore a backup, or save what is left.", [rescue])


async def examine_sessions(common: Common, rt: Runtime, session: str | None) -> list[Finding]:
    """Every unfinished session, or only those of the agent that `session` has."""
    like = await find(rt, session) if session else None
    agent = like.agent if like else None
    owned = {one.session: one.owned for one in await rt.unfinished()}
    findings, names = [], sorted(owned, key=owned.__getitem__)
    for name in names[:MAX_SESSIONS]:
        try:
            result = await rt.get(name)
        except LogosError as error:
            findings.append(Finding("session", "problem", f"{name} cannot be read. {error}"))
        else:
            findings += examine_session(common, result, owned[name]) if agent in (None, result.agent) else ()
    if len(names) > MAX_SESSIONS:
        detail = f"{len(names) - MAX_SESSIONS} more are unfinished, and were not examined."
        findings.append(Finding("session", "warning", detail, [common.command("ls", options=["--limit", "0"])]))
    return findings or [Finding("session", "ok", "None is stuck.")]


def examine_session(common: Common, result: Result, owned: bool) -> Iterator[Finding]:
    name, now = result.session, time.time()
    age, resume = duration(now - result.updated), [common.command("resume", name)]
    overdue = any(wait.until is not None and wait.until < now - 5 for wait in result.waits)
    if owned and now - result.updated > SILENT_SECONDS:
        detail = f"{name} has logged nothing for {age}, though its process lives. If that is frozen, end it and resume."
        yield Finding("session", "warning", detail, resume)
    elif not owned and (overdue or not result.waits):
        yield Finding("session", "problem", f"{name} has work to do, and no process has run it for {age}.", resume)
    elif not owned:
        for wait in (wait for wait in result.waits if wait.kind != "timer"):
            stuck = wait.kind in ("capability", "doubt")  # The others wait for a person, as they were meant to.
            detail = f"{name} has waited {age} at {wait.id} ({wait.kind}). {wait.why}"
            yield Finding(
                "session", "problem" if stuck else "warning", detail, [*report.next_commands(common, name, wait)]
            )


def size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
