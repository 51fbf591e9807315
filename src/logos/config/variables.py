"""`${...}` in a plugin's table. What comes from the environment or a file is never logged."""

import io
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from logos.config.reading import read_text, typed
from logos.events.errors import UsageError
from logos.events.unset import only_in_dotenv

# Any other `${...}`, such as `${1}` or `${name%.txt}`, is left for a shell.
REFERENCE: Final = re.compile(r"\$\{(?:(?:env:)?([^\W\d]\w*|/)(?::-([^}]*))?|([a-z][A-Za-z]+):([^-=+?\d}][^}]*))\}")
WITHHELD: Final = ("env", "headers")
LAUNCH: Final = ("command", "args", "cwd", "url")

logger = logging.getLogger("logos")


@dataclass
class Variables:
    workspace: str
    inputs: Mapping[str, str] = field(default_factory=dict)  # The defaults of what VS Code would ask for.
    files: list[str] = field(default_factory=list)  # Those that were read.

    def plugin(self, name: str, table: dict[str, Any], more: Mapping[str, str] | None = None) -> dict[str, Any]:
        """The table, with `env` and `headers` filled in."""
        filled = {}
        for key in (key for key in WITHHELD if key in table):
            items = typed(table[key], dict[str, str | bool | int | float | None], f"`{key}` of {name}")
            texts = {k: v if isinstance(v, str) else str(v).lower() for k, v in items.items() if v is not None}
            filled[key] = {k: self._fill(name, text, more or {}) for k, text in texts.items()}
        return table | filled

    def server(self, name: str, table: dict[str, Any]) -> dict[str, Any]:
        """The same for an MCP server. Its other fields are logged, so there `${NAME}` stays for the bridge to fill."""
        table = dict(table)
        stored = self._env_file(name, table.pop("env_file")) if "env_file" in table else {}
        table = self.plugin(name, table, stored)
        own, used = table.get("env", {}), dict[str, str]()

        def defer(key: str, value: Any) -> Any:
            def change(match: re.Match[str]) -> str:
                if key == "args" and match[1] in own and not (match[1] in os.environ or match[1] in stored):
                    return match[0]  # The server fills it in from its own variables, as mcp-remote does.
                variable, text = self._find(name, match, stored, own)
                if not variable:
                    return text
                used[variable] = text
                return f"${{{variable}}}"

            if isinstance(value, list):
                return [defer(key, item) for item in value]
            return REFERENCE.sub(change, value) if isinstance(value, str) else value

        table |= {key: defer(key, table[key]) for key in LAUNCH if key in table}
        return table | {"env": stored | used | own} | ({"variables": list(used)} if used else {})

    def _fill(self, owner: str, text: str, stored: Mapping[str, str]) -> str:
        return REFERENCE.sub(lambda match: self._find(owner, match, stored, {})[1], text)

    def _find(
        self, owner: str, match: re.Match[str], stored: Mapping[str, str], own: Mapping[str, str]
    ) -> tuple[str, str]:
        """The name of the variable that stands for a reference, or nothing if it is no secret, and its value."""
        name, default, kind, detail = match.groups()
        if kind == "file":
            text = self._read(detail).strip()
            return f"LOGOS_FILE_{len(self.files)}", text
        if kind == "input":
            name, default = re.sub(r"\W|^(?=\d)", "_", detail).upper(), self.inputs.get(detail)
        elif kind or "${" in (default or ""):
            raise UsageError(f"The plugin {owner} has {match[0]}, which Logos cannot fill in. Use ${{VARIABLE}}.")
        elif name in (places := self._places()):
            return "", places[name]
        value = own.get(name, os.environ.get(name, stored.get(name)))
        if value or (value is not None and default is None):
            return name, value
        hint = only_in_dotenv(name, self.workspace)
        if default is None:
            use = f", for {match[0]}" if kind else ""
            raise UsageError(f"The plugin {owner} needs the environment variable {name}{use}. {hint or 'Set it.'}")
        if hint:
            logger.warning("The plugin %s takes the default of %s. %s", owner, name, hint)
        return "", default

    def _places(self) -> dict[str, str]:
        return {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd", "PWD", "CLAUDE_PROJECT_DIR"), self.workspace),
            **dict.fromkeys(("userHome", "HOME"), os.path.expanduser("~")),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": os.path.basename(self.workspace),
        }

    def _read(self, path: str) -> str:
        path = os.path.join(self.workspace, os.path.expanduser(path) if path.isprintable() else path)
        self.files.append(os.path.abspath(path))
        return read_text(self.files[-1])

    def _env_file(self, owner: str, path: Any) -> dict[str, str]:
        from dotenv.parser import parse_stream

        if not isinstance(path, str):
            raise UsageError(f"The plugin {owner} needs one path as its file of variables.")
        lines = list(parse_stream(io.StringIO(self._read(self._fill(owner, path, {})))))
        for line in (line for line in lines if line.error):
            text, number = line.original
            number += text[: len(text) - len(text.lstrip())].count("\n")
            raise UsageError(f"Line {number} of {self.files[-1]} is not NAME=value. Correct it.")
        return {line.key: line.value for line in lines if line.key and line.value is not None}
