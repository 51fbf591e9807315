"""The `skills` plugin: folders with a `SKILL.md`. The model sees their names, and reads the rest when it needs it."""

import filecmp
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from logos import system
from logos.events.errors import UsageError, suggest
from logos.toolkits.closed import is_credential
from logos.toolkits.textfile import TextFile
from logos.tools import Function, Port, Tool, ToolError
from logos.tools.options import texts

MAIN: Final = "SKILL.md"
POLICY: Final = "agents/openai.yaml"  # Where Codex keeps a skill's settings.
HOSTS: Final = ("agents", "claude", "cline", "codex", "cursor", "gemini", "github", "opencode", "roo", "windsurf")
FOLDERS: Final = ("skills", *(f".{host}/skills" for host in HOSTS), ".opencode/skill")
UNSEARCHED: Final = (".git", ".venv", "node_modules", "__pycache__", "__MACOSX")
MAX_FOLDERS: Final = 10_000
MAX_BYTES: Final = 4 * 2**20
MENU_CHARS: Final = 6000  # Shared among the descriptions. Past that, only the names are listed.
LISTED_FILES: Final = 100
FRONT_MATTER: Final = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
FIELD: Final = re.compile(r"^(\w+):(.*(?:\n[ \t].*)*)", re.MULTILINE)  # With its indented lines.
HIDDEN: Final = re.compile(r"""(?im)^[^#\n]*?\bdisable[-_]?model[-_]?invocation["']?\s*:\s*["']?(true|yes|on|1)\b""")
EXPLICIT: Final = re.compile(r"""(?im)^[^#\n]*?\ballow_implicit_invocation["']?\s*:\s*["']?(false|no|off|0)\b""")
STRAY: Final = re.compile(r"[^.].*\.(md|mdc|mdx|markdown)(\.txt)?|skills?\.\w+", re.IGNORECASE)
ABOUT: Final = re.compile(r"(readme|license|changelog|contributing|agents|claude)\.", re.IGNORECASE)


class Skill(NamedTuple):
    name: str
    description: str
    file: Path
    is_hidden: bool

    @property
    def folder(self) -> Path:
        return self.file.parent


def plugin(port: Port, folders: Any = None) -> list[Function]:
    roots = [
        Path(port.folder, Path(folder).expanduser()).resolve()
        for folder in texts("folders", FOLDERS if folders is None else folders)
    ]
    found, skipped, watched = list[Skill](), dict[str, str](), set(roots)
    for root in roots:
        files = list(search(root, skipped))
        if folders is not None and not files:
            raise UsageError(f"There is no skill in {root}. {advice(skipped)}")
        for file in files:
            watched |= {file, file.parent / POLICY, *(above for above in file.parents if above.is_relative_to(root))}
            try:
                found.append(describe(file))
            except UsageError as error:
                skipped[str(file)] = str(error)
    if not found:
        where = ", ".join(FOLDERS) if folders is None else ", ".join(map(str, roots))
        raise UsageError(f"There is no skill in {where}. {advice(skipped)}")
    skills, hidden = dict[str, Skill](), {skill.name for skill in found if skill.is_hidden}
    for skill in (skill for skill in found if skill.name not in hidden):
        first = skills.setdefault(skill.name, skill)
        if not filecmp.cmp(first.file, skill.file, shallow=False):  # Projects keep a copy for each host.
            skipped[str(skill.file)] = f"{first.file} is named {skill.name} too. Rename one."
    port.declare(files=sorted(map(str, watched)), skipped=skipped)

    def belongs(path: Path, skill: Skill) -> bool:
        """One skill may lie in another's folder, and be hidden."""
        return next((above for above in path.parents if above in homes), None) == skill.folder

    def skill_text(name: str, file: str = "") -> str:
        if name not in skills:
            raise ToolError(f"There is no skill named {name[:100]!r}. {suggest(name[:100], skills)}")
        skill = skills[name]
        try:
            if file and file.casefold() != MAIN.casefold():
                is_plain = system.is_plain_path(file, skill.folder)
                if not (is_plain and belongs(path := (skill.folder / file).resolve(), skill)):
                    raise ToolError(f"{file[:200]} is outside the skill's folder.")
                inner = path.relative_to(skill.folder)
                if any(is_credential(step.as_posix()) for step in (inner, *inner.parents)):
                    raise ToolError(f"{file[:200]} usually holds credentials, so it is closed.")
                return read(path)
            others = [path for path in skill.folder.rglob("*") if path != skill.file and belongs(path, skill)]
            return split(read(skill.file))[1] + listing(skill.folder, others)
        except (UsageError, ValueError) as error:
            raise ToolError(str(error)) from None

    if not skills:
        return []
    homes, share = {skill.folder for skill in found}, MENU_CHARS // len(skills)
    menu = [f"- {s.name}: {s.description[:share]}" if share >= 40 else f"- {s.name}" for s in skills.values()]
    description = "Read a skill's instructions before you do what it covers, or one `file` of it. The skills:"
    return [Tool(skill_text, name="skill", description="\n".join([description, *menu]), effect="read")]


def advice(skipped: dict[str, str]) -> str:
    reasons = [f"{path}: {why}" for path, why in skipped.items()]
    return " ".join([f"Give each a folder there, with a {MAIN}, or name other `folders`.", *reasons[:5]])


def search(root: Path, skipped: dict[str, str]) -> Iterator[Path]:
    """Each skill's file, at any depth and through links. What seems meant as a skill and is none goes in `skipped`."""
    seen, inside = set[Path](), set[Path]()

    def unreadable(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            skipped[str(error.filename)] = f"it cannot be searched: {error.strerror}."

    for place, below, names in os.walk(root, onerror=unreadable, followlinks=True):
        folder = Path(place)
        seen.add(folder.resolve())
        if len(seen) > MAX_FOLDERS:
            skipped[str(root)] = f"only its first {MAX_FOLDERS:,} folders were searched. Name those with skills."
            return
        links = {name: (folder / name).resolve() for name in sorted(below) if name not in UNSEARCHED}
        below[:] = [name for name, real in links.items() if real not in seen and not root.is_relative_to(real)]
        if main := min((name for name in names if name.casefold() == MAIN.casefold()), default=""):
            yield folder / main
        if main or folder.parent in inside:
            inside.add(folder)
            continue
        for path in (folder / name for name in sorted(names)):
            if not os.path.exists(path):
                skipped[str(path)] = "it is a link that leads nowhere."
            elif path.suffix.lower() in (".skill", ".zip"):
                skipped[str(path)] = "it is an archive. Unpack it."
            elif STRAY.fullmatch(path.name) and not ABOUT.match(path.name):
                skipped[str(path)] = f"a skill is a file named {MAIN}, in a folder of its own."


def read(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is not a file of at most {MAX_BYTES >> 20} MB.")
        decoded = TextFile.decode(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if decoded is None:
        raise UsageError(f"{path} is not text.")
    return decoded.text + (decoded.remark and f"\n[This file is {decoded.remark}.]")


def describe(file: Path) -> Skill:
    file = file.parent.resolve() / file.name
    header, body = split(read(file))
    try:
        fields = YAML(typ="base", pure=True).load(header) or {}  # This makes only strings, lists and dicts.
    except (YAMLError, RecursionError):  # An unquoted colon in a description is common, and clear enough.
        fields = {key: value.strip(" \"'>|") for key, value in FIELD.findall(header)}

    def field(key: str) -> str:
        value = fields.get(key) if isinstance(fields, dict) else None
        return " ".join(value.split()) if isinstance(value, str) else ""

    description = field("description") or body.lstrip("# ").partition("\n")[0].strip()
    policy = read(file.parent / POLICY) if (file.parent / POLICY).is_file() else ""
    is_unclosed = not header and body.startswith("---")  # However broken its header, a hidden skill stays hidden.
    is_hidden = bool(HIDDEN.search(body if is_unclosed else header) or EXPLICIT.search(policy))
    return Skill(field("name") or file.parent.name, f"{description} {field('when_to_use')}".strip(), file, is_hidden)


def split(text: str) -> tuple[str, str]:
    match = FRONT_MATTER.match(text)
    return (match[1], text[match.end() :].strip()) if match else ("", text.strip())


def listing(folder: Path, paths: list[Path]) -> str:
    names = (path.relative_to(folder) for path in sorted(paths) if path.is_file())
    others = [str(name) for name in names if not any(p.startswith(".") for p in name.parts)]
    return f"\n\nOther files of this skill, in {folder}: {', '.join(others[:LISTED_FILES])}" if others else ""
