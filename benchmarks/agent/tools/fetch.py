import headrace
from benchmarks import task


@headrace.tool
async def fetch(page: int, size: int) -> str:
    """Fetch a page."""
    return await task.fetch(page, size)
