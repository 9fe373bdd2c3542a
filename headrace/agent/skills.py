"""Reading an agent's `skills/` folder, which is in the Agent Skills format."""

import ast
import io
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

from headrace.agent import files, seed
from headrace.agent.front_matter import split_front_matter
from headrace.errors import SetupError
from headrace.messages.revision import Skill

MAX_SKILLS = 256
MAX_DESCRIPTION_CHARS = 1024

_NAME = re.compile(r"\w[\w .:+-]{0,63}")
"""It names a folder in the sandbox."""
_SUFFIXES = (".md", ".txt")
_ABOUT_THE_FOLDER = ("readme", "license", "licence", "changelog", "contributing")


@dataclass(frozen=True, slots=True)
class Found:
    skill: Skill
    entry: Path
    tools: Path | None = None
    files: bytes | None = None
    """Each folder is packed alone, so that no link leaves its skill."""


@dataclass(frozen=True, slots=True)
class LoadedSkills:
    skills: tuple[Skill, ...] = ()
    tool_folders: tuple[Path, ...] = ()
    """The host imports these, and nothing else of a skill."""
    archive: bytes | None = None
    """The files that are bundled with skills, each skill's under its name."""


def load_skills(folder: Path) -> LoadedSkills:
    return bundle(read_skills(folder))


def read_skills(folder: Path) -> list[Found]:
    """`folder` is `skills/` itself."""
    skills: dict[str, Found] = {}
    for found in filter(None, map(read_skill, sorted(folder.iterdir()))):
        if skills.setdefault(found.skill.name.casefold(), found) is not found:
            raise SetupError(f"{found.entry}: there is already a skill called {found.skill.name}. Rename this one.")
    if len(skills) > MAX_SKILLS:
        raise SetupError(f"{folder} holds {len(skills)} skills, and the limit is {MAX_SKILLS}. Remove some.")
    return list(skills.values())


def read_skill(entry: Path) -> Found | None:
    if (sheet := _sheet(entry)) is None:
        return None
    if not entry.is_dir():
        return Found(_read(sheet, entry.stem), entry)
    return Found(_read(sheet, entry.name), entry, _host_tools(entry), seed.pack(entry.resolve()))


def bundle(found: list[Found]) -> LoadedSkills:
    archive = _pack(found) if any(each.files for each in found) else None
    return LoadedSkills(tuple(each.skill for each in found), tuple(each.tools for each in found if each.tools), archive)


def _sheet(entry: Path) -> Path | None:
    """The file with the skill's instructions, if this entry of `skills/` is a skill."""
    if entry.name.startswith((".", "_")):
        return None
    if not entry.exists():
        raise SetupError(f"{entry} is a link to nothing. Mend it, or remove it.")
    if not entry.is_dir():
        return entry if entry.suffix.lower() in _SUFFIXES and entry.stem.lower() not in _ABOUT_THE_FOLDER else None
    if sheet := files.find(entry, "skill.md"):
        return sheet
    raise SetupError(f"{entry} is not a skill: it has no SKILL.md. Add that file, or start the folder's name with `_`.")


def _read(sheet: Path, default_name: str) -> Skill:
    fields, body = split_front_matter(sheet)

    def text(key: str) -> str:
        value = fields.get(key) or ""
        if not isinstance(value, str):
            raise SetupError(f"{sheet}: `{key}` must be text. Put it in quotes.")
        return " ".join(value.split())

    name = text("name") or default_name
    if not _NAME.fullmatch(name):
        raise SetupError(f"{sheet}: {name!r} cannot name a skill. Set `name` to up to 64 letters, digits and '-'.")
    description = text("description") or body.partition("\n")[0].strip("# ")
    if not (description or body):
        raise SetupError(f"{sheet} is empty. Write the skill's instructions in it.")
    return Skill(name, description[:MAX_DESCRIPTION_CHARS], body or description, _keywords(sheet, fields))


def _keywords(sheet: Path, fields: dict[str, object]) -> tuple[str, ...]:
    """The format allows only text under `metadata`, so a text with commas counts as a list."""
    metadata = fields.get("metadata")
    words: list[str] = []
    for given in (fields.get("keywords"), metadata.get("keywords") if isinstance(metadata, dict) else None):
        listed = given.split(",") if isinstance(given, str) else given or []
        if not isinstance(listed, list) or not all(isinstance(word, str) for word in listed):
            raise SetupError(f"{sheet}: `keywords` must be a list of words, such as [refund, money back].")
        words += (" ".join(word.split()) for word in listed)
    return tuple(dict.fromkeys(filter(None, words)))


def _host_tools(skill: Path) -> Path | None:
    """A skill that was written for another runtime may keep its scripts in `tools/`. Those are only files."""
    folder = files.find(skill, "tools")
    if folder is None or not folder.is_dir():
        return None
    modules = sorted(path for path in folder.glob("*.py") if not path.name.startswith((".", "_")))
    scripts = [path for path in modules if not _uses_tool(path)]
    if scripts and scripts != modules:
        raise SetupError(
            f"{scripts[0]} has no @headrace.tool, and would be imported outside the sandbox with the tools beside it. "
            f"Move a script to scripts/, or rename a module that the tools import to _{scripts[0].name}."
        )
    return folder if modules and not scripts else None


def _uses_tool(path: Path) -> bool:
    try:
        source = path.read_bytes()
        nodes = list(ast.walk(ast.parse(source, path))) if b"headrace" in source else []
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise SetupError(f"{path} is not valid Python: {error}.") from None
    imported = (alias for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    package = {alias.asname or "headrace" for alias in imported if alias.name.partition(".")[0] == "headrace"}
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(name), "tool") if name in package:
                return True
            case ast.ImportFrom("headrace", names) if any(alias.name in ("tool", "*") for alias in names):
                return True
    return False


def _pack(skills: list[Found]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as whole:
        for found in skills:
            if found.files is None:
                continue
            name, folder, left_out = found.skill.name, found.entry, (".git", found.tools and found.tools.name)
            with tarfile.open(fileobj=io.BytesIO(found.files)) as part:
                for member in part:
                    if member.name.partition("/")[0] not in left_out:
                        moved = member.replace(name=f"{name}/{member.name}")
                        moved.pax_headers = {}  # They would bring a long name back as it was.
                        if member.islnk():
                            moved.linkname = f"{name}/{member.linkname}"
                        whole.addfile(moved, part.extractfile(member) if member.isfile() else None)
            if archive.tell() > seed.MAX_SEED_BYTES:
                raise SetupError(
                    f"With {folder}, the skills hold more than the limit of {seed.MAX_SEED_BYTES >> 20} MiB. Trim them."
                )
    return archive.getvalue()
