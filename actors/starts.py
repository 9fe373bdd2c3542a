"""Taking in a task's starting files: checked before any work is paid for, and put where its executors can read them."""

import asyncio
import tarfile

from headrace import subjects
from headrace.errors import DamagedError, UsageError
from headrace.messages.start import MAX_PACKED_BYTES, Start
from headrace.snapshots import archives
from headrace.store.deployment import Deployment


async def staged(deployment: Deployment, start: Start, pool: str) -> Start:
    if start.repository:
        return start
    blobs = deployment.blobs
    try:
        packed = archives.of_texts(start.files) if start.files else start.archive or b""
        for part in start.blobs:
            await blobs.adopt(part)
            packed += await blobs.get(subjects.BODIES, part, MAX_PACKED_BYTES - len(packed))
        await asyncio.to_thread(archives.check, packed)
    except (tarfile.TarError, DamagedError) as error:
        raise UsageError(f"The task's starting files cannot be used: {str(error).rstrip('.')}.") from None
    return Start(blobs=(await blobs.put(subjects.bucket_space("executor", pool), packed),))
