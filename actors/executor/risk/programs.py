"""What each known program can do with its arguments. Any other program is `destructive`."""

import re
from collections.abc import Iterator

from headrace.actors.executor.risk.places import HARMLESS, Place
from headrace.actors.executor.risk.shell import Word
from headrace.messages.autonomy import Rating, Risk

Words = tuple[Word, ...]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRINTS = _names(": basename dirname echo false id nproc pwd seq sleep tr true uname which whoami")
_READS = _names("cat cmp comm cut df diff du egrep fgrep grep head jq ls md5sum nl od paste readlink realpath")
_READS |= _names("sha1sum sha256sum stat tac tail wc")
_READS_UNLESS = {
    "find": r"-(exec|ok|delete|fprint|fls).*",
    "sort": r"-[^-]*[oT].*|--(o|co|t).*",
    "rg": r"--(pre|hostname-bin).*",
    "tree": r"-[^-]*[oR].*",
    "date": r"-[^-]*s.*|--s.*|\d.*",
    "printf": r"-v.*",
    "test": r"-[vR]",
    "[": r"-[vR]",
}
"""With an argument that matches, the program writes, or runs another."""
_WRITES: dict[str, Risk] = {"mkdir": "low", "touch": "low", "tee": "low"}
_WRITES |= {"cp": "medium", "mv": "medium", "rmdir": "medium", "chmod": "medium", "ln": "high", "rm": "high"}
_BUILDS = _names("cargo cmake eslint go gradle make mvn mypy npm pip pip3 pnpm pytest ruff tsc uv yarn")
_PUBLISHING = _names("publish unpublish yank deploy")
_FETCHES = _names("curl wget")
_INTERPRETERS = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|deno|bun|perl|ruby|php|lua|[gm]?awk|eval|source|\.")
_MAX_WRAPPERS = 8
_WRAPPERS = {
    "command": r"",
    "exec": r"",
    "nohup": r"",
    "time": r"(-p )?",
    "env": r"((LANG|LC_[A-Z]+|TZ|CI|NO_COLOR)=\S* )*",
    "nice": r"(-n -?\d+ )?",
    "timeout": r"(-[ks] \w+ )*[\d.]+[smhd]? ",
    "stdbuf": r"(-[ioe]\w+ )+",
    "xargs": r"(-[0r] |-[nP] ?\d+ )*",
}
"""What may stand between each and the program that it runs."""
_SED_SCRIPT = re.compile(
    r"((\d++|\$|/[\w .^$-]*/),?){0,2}([pdq]|s([/|#])((?!\4)[^\\\[\n])*\4((?!\4)[^\\\n])*\4[gI\d]*)"
)

_GIT: dict[str, Risk] = dict.fromkeys(
    _names("blame diff grep log ls-files rev-parse shortlog show status"), "read_only"
)
_GIT |= {"add": "low", "commit": "medium", "init": "medium", "mv": "medium", "switch": "medium"}
_GIT |= dict.fromkeys(_names("cherry-pick clone fetch merge pull push revert rm"), "high")
_GIT_LISTS = re.compile(r"(branch|tag|remote)( (-[arv]+|--list|--show-current))*|stash list")
_GIT_UNSAFE = re.compile(r"--(ou|op|ext|exe|upl|rec|te|fo|disc|de|mi|pru|conf).*|-[^-]*O.*")
_GIT_FORCING = re.compile(r"-[^-]*[fdCcu].*|[+:].*|ext::.*")


def ratings(words: Words, place: Place) -> Iterator[Rating]:
    """Of one program and its arguments. The worst counts."""
    for _ in range(_MAX_WRAPPERS):
        if not words or (name := _name(words[0])) not in _WRAPPERS:
            break
        line = "".join(f"{word.text if _is_plain(word) else '?'} " for word in words[1:])
        if not (options := re.match(_WRAPPERS[name], line)):
            break
        words = words[1 + options[0].count(" ") :] + (Word("", known=False),) * (name == "xargs")
    if not words:
        yield Rating("high", "it runs no program, and may print the environment")
        return
    name, arguments = _name(words[0]), words[1:]
    if name in _PRINTS:
        yield HARMLESS
    elif name in _READS:
        yield from map(place.reading, _paths(arguments))
    elif name == "cd":
        yield from _cd(arguments, place)
    elif name in _BUILDS and _PUBLISHING.isdisjoint(word.text for word in arguments) and _are_known(arguments):
        yield Rating("high", f"{name} runs the project's code")
    elif name in _FETCHES:
        yield Rating("high" if place.confined else "destructive", f"{name} uses the network")
    elif _INTERPRETERS.fullmatch(name):
        yield Rating("destructive", f"{name} is an interpreter")
    elif name not in (*_READS_UNLESS, *_WRITES, *_BUILDS, "git", "sed", "uniq"):
        yield Rating("destructive", f"{words[0].text[:40]!r} is not a known program")
    elif not _are_known(arguments):
        yield Rating("destructive", f"the shell computes an argument of {name}, which could be any option")
    else:
        yield from map(place.reading, _paths(arguments))
        yield from _by_options(name, arguments, place)


def _by_options(name: str, arguments: Words, place: Place) -> Iterator[Rating]:
    texts = [word.text for word in arguments]
    options, operands = _split(arguments)
    unsafe = Rating("destructive", f"with these arguments, {name} can destroy data or run other programs")
    if name in _READS_UNLESS:
        yield unsafe if _has(texts, _READS_UNLESS[name]) else HARMLESS
    elif name == "uniq":
        yield from map(place.writing, operands if any(word.glob for word in operands) else operands[1:])
    elif name == "git":
        yield _git(texts) or unsafe
    elif name == "sed":
        if not (options <= {"-n", "-E", "-r", "-i"} and operands and _SED_SCRIPT.fullmatch(operands[0].text)):
            yield unsafe
        yield from map(place.writing, operands[1:] if "-i" in options else ())
    elif name in _WRITES and not (name == "rm" and (_has(texts, r"-[^-]*[rR].*|--r.*") or _has_glob(arguments))):
        yield Rating(_WRITES[name], f"{name} changes files")
        yield from map(place.writing, _paths(arguments))
    else:
        yield unsafe


def _split(arguments: Words) -> tuple[set[str], Words]:
    """The options and the operands. `-` is an operand, and so is all that follows `--`."""
    end = next((at for at, word in enumerate(arguments) if word.text == "--"), len(arguments))
    options = {word.text for word in arguments[:end] if word.text.startswith("-") and word.text != "-"}
    return options, (*(word for word in arguments[:end] if word.text not in options), *arguments[end + 1 :])


def _git(texts: list[str]) -> Rating | None:
    command, *rest = (texts[1:] if texts[:1] == ["--no-pager"] else texts) or [""]
    if _GIT_LISTS.fullmatch(" ".join((command, *rest))):
        return HARMLESS
    risk = _GIT.get(command)
    if risk is None or _has(rest, _GIT_UNSAFE) or (risk not in ("read_only", "low") and _has(rest, _GIT_FORCING)):
        return None
    return HARMLESS if risk == "read_only" else Rating(risk, f"git {command} changes a repository")


def _cd(arguments: Words, place: Place) -> Iterator[Rating]:
    """Later paths are judged as if they began in the workspace, so leaving it counts like writing there."""
    goal = arguments[0] if len(arguments) == 1 and not arguments[0].text.startswith("-") else Word("~")
    rating = place.writing(goal)
    yield HARMLESS if rating.risk == "low" else Rating(rating.risk, "it moves to a folder that needs more care")


def _paths(arguments: Words) -> Iterator[Word]:
    """Every argument that could be a path, and what could be one inside an option."""
    yield from _split(arguments)[1]
    for word in arguments:  # Also after `--`, which may itself be an option's value.
        if not word.known:
            yield word
        elif word.text.startswith("-") and (value := re.sub(r"\A(--[\w-]*=?|-\w*)", "", word.text)):
            yield Word(value, glob=word.glob)


def _name(word: Word) -> str:
    return re.sub(r"\A(/usr)?/bin/", "", word.text) if _is_plain(word) else ""


def _is_plain(word: Word) -> bool:
    return word.known and not word.glob and word.text.split() == [word.text]


def _are_known(arguments: Words) -> bool:
    """A pattern with no fixed start can match a file that is named like an option."""
    return all(word.known and not (word.glob and word.text[0] in "*?[-") for word in arguments)


def _has_glob(arguments: Words) -> bool:
    return any(word.glob for word in arguments)


def _has(texts: list[str], pattern: str | re.Pattern[str]) -> bool:
    return any(re.fullmatch(pattern, text.replace("\n", " ")) for text in texts)
