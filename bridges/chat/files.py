"""The workspace files that an answer links to."""

from headrace.client import Client
from headrace.messages.wire import File


async def attachment(client: Client, run_id: str, path: str, max_bytes: int) -> tuple[str, File | None]:
    """The file, or a text that says why there is none."""
    return f"{path} cannot be attached. Run {run_id} has it.", None
