"""The table of commands, and what they share: parsing, one event loop, and short errors.

A command is a function, plain or async, that takes `common: Common` or `Acting`, and may return an exit status.
Its module is imported only when it is called.
"""

import inspect
import shlex
import sys
from collections.abc import Coroutine
from typing import Any, Final

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from logos.cli import signals
from logos.cli.text import printable, write_json
from logos.events.errors import LogosError, UsageError

COMMANDS: Final = {
    "Start": {
        "init": "Write a small working project, with tools, a policy and a test.",
        "doctor": "Check the configuration, keys, plugins, log and sessions.",
        "completion": "Print a script that completes commands in bash, zsh or fish.",
    },
    "Drive a session": {
        "run": "Run an agent on a prompt, to an answer or a wait.",
        "chat": "Talk with an agent, turn by turn.",
        "send": "Add a turn to a session.",
        "resume": "Carry on with a session, or with every unfinished one.",
        "cancel": "End the turn in progress, and the processes of its calls.",
    },
    "Close a wait and go on": {
        "approve": "Let a call or an answer through, or raise a budget.",
        "deny": "Refuse what a session is waiting for.",
        "answer": "Answer an agent's question.",
        "settle": "Say whether a call in doubt happened.",
    },
    "Inspect": {
        "ls": "List sessions, newest first.",
        "show": "Show what happened in a session.",
        "why": "Trace an event, or an item of the graph, back to the input that caused it.",
        "context": "Print exactly what the model saw.",
        "stats": "Count cost, tokens, errors, repeated work and time.",
        "search": "Search every session's text.",
        "graph": "Print a session's graph, as of any event.",
    },
    "Fork, replay and undo": {
        "fork": "Go on from any event in a new session, as a rehearsal or live.",
        "diff": "Show where two sessions part, and how they differ.",
        "replay": "Derive every decision again, and name the first that differs.",
        "promote": "Merge a fork's graph into its parent's, all or nothing.",
        "undo": "Reverse a session's effects, newest first.",
    },
    "Evaluate and improve": {
        "feedback": "Score, label or correct a session, or list what people made of it.",
        "eval": "Rehearse logged sessions with another agent, and compare what it does.",
        "improve": "Propose rules and instructions from failures and feedback.",
    },
    "Maintain the log": {
        "verify": "Find events that were altered, dropped or reordered.",
        "erase": "Erase a session's content, or a text, for good.",
        "prune": "Remove old sessions, but for those that forks need.",
        "export": "Print sessions as JSON Lines, with nothing lost.",
        "import_": "Import an export, or OpenAI or Anthropic messages.",
        "backtest": "Show what an agent's policy or budget would have stopped.",
    },
    "Connect": {
        "emit": "Append an event of your own to a session, or a file of them.",
        "memory": "List, add, correct and forget what agents remember across sessions.",
        "plugins": "List, add, remove, restart and check plugins.",
        "serve": "Run agents behind an HTTP API, with a console for the browser.",
        "worker": "Keep timers, schedules, sensors and unfinished sessions going: any agent's, or those of -c.",
        "mcp": "Serve tools and agents to an MCP host, through the log and the gate.",
        "sites": "Serve plugins to other machines, or give up one that has gone.",
        "migrate": "Copy the log to PostgreSQL, and verify the copy.",
    },
}


def version() -> str:
    from logos import extras

    return extras.installed().version


def build() -> App:
    app = App(
        name="logos",
        help="Run AI agents that can be killed at any instant and do nothing twice.",
        help_epilogue="Exit status: 0 done, 1 failed, 2 wrong use, 3 waiting.",
        help_format="plaintext",
        version=version,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    options = Group("Options", sort_key=len(COMMANDS))
    app["--help"].group = app["--version"].group = options
    for place, (title, commands) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=place)
        for order, (name, summary) in enumerate(commands.items()):
            app.command(f"logos.cli.commands.{name}:{name}", help=summary, group=group, sort_key=order)
    return app


def execute(tokens: list[str]) -> int:
    if tokens[:1] == ["__complete"]:  # A completion script asks for the names of sessions.
        return build()(tokens, result_action="return_zero") or 0
    try:
        command, bound, _ = build().parse_args(tokens, print_error=False, exit_on_error=False)
        if inspect.iscoroutinefunction(command):
            return complete(command(*bound.args, **bound.kwargs))
        with signals.blocking():
            return command(*bound.args, **bound.kwargs) or 0
    except CycloptsError as error:
        error.verbose = False
        usage = " ".join(["logos", *(error.command_chain or ()), "--help"])
        problem = str(error).rstrip()
        if isinstance(error, UnusedCliTokensError):
            problem = f"Did not expect {shlex.join(error.unused_tokens or ())}. Text with spaces needs quotes."
        elif not error.command_chain and tokens and tokens[0].startswith("--"):
            problem = f"Name the command first, and put {tokens[0]} after it."
        return fail(tokens, f"{problem} See `{usage}`.", 2)
    except LogosError as error:
        return fail(
            tokens, " ".join([str(error), *getattr(error, "__notes__", ())]), 2 if isinstance(error, UsageError) else 1
        )
    except BrokenPipeError:
        raise
    except OSError as error:
        return fail(tokens, f"{error}.", 1)


def complete(command: Coroutine[Any, Any, int | None]) -> int:
    """Run an async command. A signal cancels it, so that its runtime is closed in good order."""
    import asyncio

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(command)
        # It stays after the task is done, so that a late signal cannot cut the result short.
        signals.reactions[-1] = lambda: task.done() or loop.call_soon_threadsafe(task.cancel)
        try:
            return loop.run_until_complete(task) or 0
        except asyncio.CancelledError:
            raise signals.Stopped from None


def fail(tokens: list[str], message: str, status: int) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    if "--json" in tokens:
        write_json({"error": message})
    return status
