import pytest

from headrace import Client, subjects
from headrace.store import manifests


@pytest.mark.asyncio
async def test_a_long_manifest_comes_back_whole_and_an_edit_stores_one_part_of_it(server):
    files = {b"src/\xff%d.py" % number: b"%016d" % number for number in range(5000)}
    async with Client.connect(server.url) as client:
        blobs, space = client.deployment.blobs, subjects.bucket_space("executor", subjects.DEFAULT_POOL)
        stored, put = set(), blobs.put

        async def noting(space, content):
            stored.add(content)
            return await put(space, content)

        blobs.put = noting
        first = manifests.Manifest(files, [b"report.xml"], ("gen",))
        assert await manifests.get(blobs, space, await manifests.put(blobs, space, first)) == first
        whole = sum(map(len, stored))
        await manifests.put(blobs, space, manifests.Manifest(files | {b"new.py": b"new"}))
    assert sum(map(len, stored)) < 1.2 * whole
