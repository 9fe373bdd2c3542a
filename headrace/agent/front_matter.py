"""The YAML at the top of a text file."""

import json
import re
from contextlib import suppress
from pathlib import Path

from headrace.agent.files import read_text
from headrace.errors import SetupError

_OPENING = re.compile(r"\s*^---[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_ONE_LINE_VALUE = re.compile(r"^((?!keywords|metadata)[\w-]+:)[ \t]+([^\s\"'|>].*)$(?!\n[ \t]+\S)", re.MULTILINE)


def split_front_matter(path: Path) -> tuple[dict[str, object], str]:
    """The fields, with keys in lower case, and the text after them."""
    text = read_text(path)
    opening = _OPENING.match(text)
    if opening is None:
        return {}, text.strip()
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise SetupError(f"{path}: the front matter has no end. Close it with a line of `---`.")
    # The blank lines keep the numbers in an error those of the file.
    fields = _parse(path, "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]) or {}
    if not isinstance(fields, dict):
        raise SetupError(f"{path}: the front matter must be lines of `key: value`.")
    return {str(key).lower(): value for key, value in fields.items()}, text[closing.end() :].strip()


def _parse(path: Path, source: str) -> object:
    import yaml

    class TextLoader(yaml.SafeLoader):
        """Leaves `no`, `404` and `2024-01-01` as they are written."""

        yaml_implicit_resolvers = {}

    try:
        return yaml.load(source, TextLoader)
    except yaml.YAMLError as error:
        # Many published skills have a line such as `description: Use when: ...`, which other readers take as text.
        with suppress(yaml.YAMLError):
            quoted = _ONE_LINE_VALUE.sub(lambda line: f"{line[1]} {json.dumps(line[2], ensure_ascii=False)}", source)
            return yaml.load(quoted, TextLoader)
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        raise SetupError(f"{where}: the front matter is not valid YAML: {getattr(error, 'problem', error)}.") from None
