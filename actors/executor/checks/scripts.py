"""Running a script of our own in a run's sandbox, where the workspace's configuration can harm nothing."""

import msgspec

from headrace.actors.executor.hooks import Perform
from headrace.sandbox_agents import wire

_SECS = 120
_MAX_BYTES = 256 << 20


class UnboundError(Exception):
    """No binding can be captured. The message says why."""


async def output_of(perform: Perform, what: str, script: str, *, stdin: bytes = b"", sealed: bool = False) -> bytes:
    match await perform(wire.Script(script, stdin, {}, _SECS, _MAX_BYTES, sealed), _SECS + 5):
        case wire.Done(text, is_error=False):
            ended = msgspec.json.decode(text.partition("\n")[0], type=wire.Exit)
            if ended.status == 0 and len(ended.stdout) < _MAX_BYTES:
                return ended.stdout
            why = ended.stderr[:1000].decode(errors="replace").strip() or "It took too long, or said too much."
        case wire.Done(why) | wire.Refused(why):
            pass
        case None:
            why = "The sandbox process was lost."
    raise UnboundError(f"{what} could not be read. {why}")
