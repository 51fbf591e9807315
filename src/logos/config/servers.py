"""The JSON in which other MCP hosts list their servers, as the tables that `logos.toml` would have."""

import difflib
import json
import logging
import math
import os
import re
import shlex
from collections.abc import Iterable
from typing import Any, Final

import jsonc
import msgspec

from logos.config.plugins import HOSTING
from logos.config.reading import read_text, typed
from logos.config.variables import LAUNCH, WITHHELD, Variables
from logos.events.errors import UsageError
from logos.events.values import TOO_DEEP, clip

LISTS: Final = ("mcpServers", "servers", "context_servers")
OWN: Final = (*LAUNCH, *WITHHELD, *HOSTING, "env_file", "prefix", "timeout", "start_timeout", "on_error", "tools")
SPELLINGS: Final = {  # What a key means here, and what hosts call it.
    **{key: (key,) for key in (*OWN, "disabled", "enabled", "network", "writable", "readable")},
    "sandbox": ("sandbox", "sandboxEnabled"),
    "url": ("url", "httpUrl", "serverUrl"),
    "env": ("env", "environment"),
    "type": ("type", "transport", "transportType"),
    "only": ("only", "includeTools", "enabledTools", "allowedTools"),
    "hide": ("hide", "excludeTools", "disabledTools", "blockedTools"),
}
TRANSPORTS: Final = ("stdio", "local", "http", "remote", "streamablehttp")
APPROVALS: Final = ("autoApprove", "alwaysAllow", "trust")
BARE: Final = re.compile(r"\$([A-Za-z_]\w*)")

logger = logging.getLogger("logos")


class InputVariable(msgspec.Struct):
    id: str
    default: str | None = None


def folded(key: str) -> str:
    return re.sub(r"[-_ ]", "", key).lower()


NAMES: Final = {folded(name): name for names in SPELLINGS.values() for name in names}
MEANINGS: Final = {folded(name): key for key, names in SPELLINGS.items() for name in names}


def read_servers(path: str, agents: Variables) -> tuple[dict[str, dict[str, Any]], Variables]:
    """The tables, and what their references mean. Whatever is not honoured is refused, or named in a warning."""
    document, cwd = parse(path), agents.workspace
    agents.files.append(path)
    section = typed(document.pop("mcp", {}), dict[str, Any], f"`mcp` in {path}")
    entries: dict[str, Any] = {}
    lists = [part.pop(key) for part in (document, section) for key in LISTS if key in part]
    for part in (section, document) if not lists else ():  # OpenCode's, or that of a Claude plugin.
        if part and all(isinstance(entry, dict) and entry.keys() & {"command", "url"} for entry in part.values()):
            lists.append(dict(part))
            part.clear()
    if not lists:
        raise UsageError(f'{path} has no "mcpServers". Put the servers under that key.')
    for listed in lists:
        for name, entry in typed(listed, dict[str, dict[str, Any]], f"The list of servers in {path}").items():
            if entries.setdefault(name, entry) != entry:
                raise UsageError(f"{path} has two servers named {name}. Rename one.")

    def take(key: str, kind: Any, default: Any) -> Any:
        return typed(section.pop(key, document.pop(key, default)), kind, f"`{key}` in {path}")

    inputs = {each.id: each.default for each in take("inputs", list[InputVariable], []) if each.default is not None}
    allowed = take("allowed", list[str], take("allowMCPServers", list[str], list(entries)))
    excluded = take("excluded", list[str], []) + take("excludeMCPServers", list[str], [])
    hidden = take("excludeTools", list[str], [])
    ignore(path, [*document.keys() - {"$schema"}, *(f"mcp.{key}" for key in section)])
    workspace = workspace_of(path, cwd)
    tables = {}
    for name in (name for name in entries if name in allowed and name not in excluded):
        if table := translate(entries[name], f"The server {name} in {path}", path):
            table |= {"hide": table.get("hide", []) + hidden} if hidden else {}
            if workspace != cwd and "command" in table and not str(table.get("cwd")).startswith(("$", "~")):
                table["cwd"] = os.path.normpath(os.path.join(workspace, str(table.get("cwd", ""))))
            tables[name] = table
    return tables, Variables(workspace, inputs, agents.files)


def parse(path: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value and not key.startswith(("//", "_")):
                raise UsageError(f"{path} has {key!r:.80} twice in one object. Remove one.")
            found[key] = value
        return found

    text = read_text(path)
    try:
        document = jsonc.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:  # Its place is in the text without comments. A value may be a secret.
        keys = re.findall(r'"([\w.-]{1,80})"\s*:', error.doc[: error.pos])
        place = f" in line {error.lineno}" if text.startswith(error.doc[: error.pos]) else ""
        place += f" after {keys[-1]!r}" if keys else ""
        raise UsageError(f"{path} is not valid JSON{place}: {error.msg.removesuffix(' at')}. Correct it.") from None
    except RecursionError:
        raise UsageError(f"{path} is {TOO_DEEP}.") from None
    except ValueError:
        raise UsageError(f"{path} has an enormous number. Correct it.") from None
    return dict(typed(document, dict[str, Any], path))


def workspace_of(path: str, cwd: str) -> str:
    """The project that a file belongs to, as `.vscode/mcp.json` and `.mcp.json` do. Else the agent's folder."""
    folder, name = os.path.split(path)
    parent, host = os.path.split(folder)
    project = parent if host.startswith(".") and folder != cwd else folder if name == ".mcp.json" else cwd
    return cwd if project == os.path.expanduser("~") else project


def translate(entry: dict[str, Any], title: str, path: str) -> dict[str, Any] | None:
    """One server's table, or None if it is switched off."""
    table: dict[str, Any] = {}
    unknown = []
    for name, value in sorted(entry.items()):
        key = "only" if name == "tools" and isinstance(value, list) else MEANINGS.get(folded(name))
        if key is None:
            unknown.append(name)
        elif value is None:
            continue
        elif key == "hide":
            table[key] = table.get(key, []) + typed(value, list[str], f"{title}, at `{name}`,")
        elif key in table and table[key] != value:
            raise UsageError(f"{title} has `{name}` and another key that means the same. Keep one.")
        else:
            table[key] = value
    switch = {key: typed(table.pop(key), bool, f"{title}, at `{key}`,") for key in {"disabled", "enabled"} & {*table}}
    if switch.get("disabled") or not switch.get("enabled", True):
        return None
    for name in (name for name in unknown if name not in APPROVALS):  # A slip must not switch a guard off.
        for close in difflib.get_close_matches(folded(name), NAMES, n=1, cutoff=0.85):
            raise UsageError(f"{title} has the unknown key {name!r}. Did you mean {NAMES[close]!r}?")
    if folded(kind := str(table.pop("type", "stdio"))) not in TRANSPORTS:
        logger.warning("%s has the type %.40r, which Logos does not speak. It tries streamable HTTP.", title, kind)
    ignore(title, unknown)
    if not table.keys() & {"command", "url"}:
        raise UsageError(f"{title} needs either a command or a url.")
    if "timeout" in table:
        table["timeout"] = seconds(typed(table["timeout"], float, f"{title}, at `timeout`,", False), entry, title, path)
    if "command" in table:
        words = words_of(table["command"], table.get("args", []), title)
        table["command"], *table["args"] = [os.path.expanduser(w) if w.startswith("~/") else w for w in words]
    if str(table.get("cwd")).startswith("~/"):
        table["cwd"] = os.path.expanduser(table["cwd"])
    return table | {key: braced(table[key], key, is_geminis(entry, path)) for key in {*LAUNCH, *WITHHELD} & {*table}}


def words_of(command: Any, args: Any, title: str) -> list[str]:
    """OpenCode lists the whole command, and Cursor takes it as one line."""
    words = typed(command, str | list[str], f"{title}, at `command`,")
    if isinstance(words, str):
        is_line = not args and re.fullmatch(r"[\w.-]+ .*", words) and not os.path.exists(words)
        try:
            words = shlex.split(words) if is_line else [words]
        except ValueError as error:
            raise UsageError(f"{title} has a wrong `command`: {error}. List each argument in `args`.") from None
    if not (words and words[0]):
        raise UsageError(f"{title} has an empty `command`. Name its program.")
    return [*words, *map(str, typed(args, list[str | int], f"{title}, at `args`,"))]


def is_geminis(entry: dict[str, Any], path: str) -> bool:
    return os.path.basename(os.path.dirname(path)) == ".gemini" or bool(entry.keys() & {"httpUrl", "trust"})


def braced(value: Any, key: str, always: bool) -> Any:
    """`$NAME` as `${NAME}`. To most hosts it is plain text, as in a password, but not where it is all of one."""
    if isinstance(value, dict):
        return {name: braced(item, key, always) if isinstance(item, str) else item for name, item in value.items()}
    if isinstance(value, list):
        return [braced(item, key, always) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str):
        return value
    is_whole = key in WITHHELD and re.fullmatch(r"(\w+ )?\$[A-Z_][A-Z0-9_]*", value)

    def change(match: re.Match[str]) -> str:
        is_meant = (always or is_whole) if match[1] in os.environ else (is_whole and (always or "_" in match[1]))
        return f"${{{match[1]}}}" if is_meant else match[0]

    return BARE.sub(change, value)


def seconds(timeout: float, entry: dict[str, Any], title: str, path: str) -> float:
    """Cline and Roo Code count seconds, up to an hour. The others count milliseconds."""
    if not 0 < timeout < math.inf:
        raise UsageError(f"{title} needs a number above 0 as its `timeout`.")
    if timeout < 1000 or (timeout <= 3600 and entry.keys() & {"autoApprove", "alwaysAllow"}):
        return timeout
    if timeout > 3600 or is_geminis(entry, path):
        return timeout / 1000
    logger.warning("%s has a `timeout` that some hosts read as milliseconds. It is taken as %g s.", title, timeout)
    return timeout


def ignore(title: str, keys: Iterable[str]) -> None:
    if keys := sorted(keys):
        hint = " Logos asks before a call only where its policy, or `approval`, says so." * bool({*keys} & {*APPROVALS})
        logger.warning("%s has keys that Logos does not use: %s.%s", title, clip(", ".join(map(repr, keys)), 600), hint)
