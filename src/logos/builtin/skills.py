"""The `skills` plugin: folders with a `SKILL.md`. The model sees their names, and reads the rest when it needs it."""

import re
from pathlib import Path
from typing import Any, Final, NamedTuple

import yaml

from logos.builtin.options import texts
from logos.builtin.textfile import TextFile
from logos.events.errors import UsageError, suggest
from logos.sdk import Function, Port, Tool, ToolError

MAIN: Final = "SKILL.md"
MAX_BYTES: Final = 4 * 2**20
MENU_CHARS: Final = 6000  # Shared among the descriptions. Past that, only the names are listed.
LISTED_FILES: Final = 100
FRONT_MATTER: Final = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
FIELD: Final = re.compile(r"^(name|description):(.*(?:\n[ \t].*)*)", re.MULTILINE)  # With its indented lines.


class Skill(NamedTuple):
    name: str
    description: str
    folder: Path


def plugin(port: Port, folders: Any = "skills") -> list[Function]:
    roots = [Path(folder).expanduser().resolve() for folder in texts("folders", folders)]
    skills: dict[str, Skill] = {}
    for root in roots:
        files = [root / MAIN] if (root / MAIN).is_file() else sorted(root.glob(f"*/{MAIN}"))
        if not files:
            raise UsageError(f"There is no skill in {root}. Give each a folder there, with a {MAIN}.")
        for file in files:
            skill = describe(file)
            if (other := skills.setdefault(skill.name, skill)).folder != skill.folder:
                raise UsageError(f"{other.folder} and {skill.folder} are both named {skill.name}. Rename one.")
    port.declare(files=[*map(str, roots), *(str(skill.folder / MAIN) for skill in skills.values())])

    def skill_text(name: str, file: str = "") -> str:
        if name not in skills:
            raise ToolError(f"There is no skill named {name[:100]!r}. {suggest(name[:100], skills)}")
        folder = skills[name].folder
        try:
            if file and file != MAIN:
                if not (path := (folder / file).resolve()).is_relative_to(folder):
                    raise ToolError(f"{file[:200]} is outside the skill's folder.")
                return read(path)
            return split(read(folder / MAIN))[1] + listing(folder)
        except (UsageError, ValueError) as error:
            raise ToolError(str(error)) from None

    share = MENU_CHARS // len(skills)
    menu = [f"- {s.name}: {s.description[:share]}" if share >= 40 else f"- {s.name}" for s in skills.values()]
    description = "Read a skill's instructions before you do what it covers, or one `file` of it. The skills:"
    return [Tool(skill_text, name="skill", description="\n".join([description, *menu]), effect="read")]


def read(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is not a file of at most {MAX_BYTES >> 20} MB.")
        decoded = TextFile.decode(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if decoded is None:
        raise UsageError(f"{path} is not text.")
    return decoded.text


def describe(file: Path) -> Skill:
    header, body = split(read(file))
    try:
        fields = yaml.load(header, yaml.BaseLoader) or {}  # This loader makes only strings, lists and dicts.
    except (yaml.YAMLError, RecursionError):  # An unquoted colon in a description is common, and clear enough.
        fields = {key: value.strip(" \"'>|") for key, value in FIELD.findall(header)}
    match fields:
        case {"description": str(description)} if description.strip():
            pass
        case _:
            description = body.lstrip("# ").partition("\n")[0]
    name = fields.get("name") if isinstance(fields, dict) else None
    name = " ".join(name.split()) if isinstance(name, str) else ""
    return Skill(name or file.parent.name, " ".join(description.split()), file.parent.resolve())


def split(text: str) -> tuple[str, str]:
    match = FRONT_MATTER.match(text)
    return (match[1], text[match.end() :].strip()) if match else ("", text.strip())


def listing(folder: Path) -> str:
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    others = [str(name) for name in names if str(name) != MAIN and not any(p.startswith(".") for p in name.parts)]
    return f"\n\nOther files of this skill, in {folder}: {', '.join(others[:LISTED_FILES])}" if others else ""
