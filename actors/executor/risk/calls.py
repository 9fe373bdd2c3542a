"""The risk of one call: that of its worst part."""

from collections.abc import Iterator
from typing import Any

from headrace.actors.executor.risk import programs
from headrace.actors.executor.risk.places import HARMLESS, Place
from headrace.actors.executor.risk.shell import Redirect, UnclearError, Word, segments
from headrace.messages.autonomy import RISKS, Rating


def rate(tool: str, arguments: dict[str, Any], place: Place) -> Rating:
    return max((HARMLESS, *_parts(tool, arguments, place)), key=lambda rating: RISKS.index(rating.risk))


def _parts(tool: str, arguments: dict[str, Any], place: Place) -> Iterator[Rating]:
    """Arguments of the wrong type get no rating, since such a call is refused before it runs."""
    match tool, arguments:
        case "bash", {"command": str(command)}:
            yield from _command(command, place)
        case "read_file" | "list_files", {"path": str(path)}:
            yield place.reading(Word(path))
        case "write_file" | "edit_file", {"path": str(path)}:
            yield place.writing(Word(path))
        case "bash" | "read_file" | "list_files" | "write_file" | "edit_file", _:
            pass
        case _:
            yield Rating("destructive", "this executor does not know the tool")


def _command(command: str, place: Place) -> Iterator[Rating]:
    try:
        for segment in segments(command):
            if isinstance(segment, Redirect):
                yield (place.writing if segment.writes else place.reading)(segment.target)
            else:
                yield from programs.ratings(segment, place)
    except UnclearError as error:
        yield Rating("destructive", str(error))
