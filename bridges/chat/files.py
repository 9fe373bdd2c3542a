"""The workspace files that an answer links to."""

from headrace.client import Client
from headrace.errors import DamagedError, UsageError
from headrace.messages.wire import File


async def attachment(client: Client, run_id: str, path: str, max_bytes: int) -> tuple[str, File | None]:
    """The file, or a text that says why there is none. It comes from a snapshot, so no path leads outside."""
    try:
        found = await client.files(run_id, path)
        if sum(each.size for each in found) > max_bytes:
            raise UsageError(f"It has more than {max_bytes:,} bytes, the limit here.")
        if not (data := await client.read_file(run_id, path)):
            raise UsageError("It is empty.")
    except (UsageError, DamagedError) as error:
        return f"{path} cannot be attached. {error}", None
    return "", File(found[0].path.rpartition("/")[2][-256:], data=data)
