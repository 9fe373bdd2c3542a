"""What a prune says of itself."""

from msgspec import Struct, field


class PrunedRun(Struct, frozen=True):
    run_id: str
    state: str | None
    """None, like `agent`, if an earlier prune had begun to remove it."""
    agent: str | None
    last_at: float
    """When it last did something, in Unix seconds."""
    parent: str | None


class PruneReport(Struct):
    """What was removed, or in a dry run what would be."""

    dry_run: bool
    runs: list[PrunedRun] = field(default_factory=list)
    """Children included."""
    results: int = 0
    bridge_records: int = 0
    schedule_records: int = 0
    objects: int = 0
    unfinished_uploads: int = 0
    size_bytes: int = 0
    """Of all that but the unfinished uploads, on one replica."""
    unread_results: int = 0
    """Results of pruned runs that stay until every durable consumer has acknowledged them."""
    young_objects: int = 0
    """Objects that nothing names, and that stay because a writer may be about to."""
