"""Run a task with nothing but a NATS client.

    python plain_nats.py TASK_ID TEXT [--no-wait]

Set NATS_URL, and NATS_NKEY to a key's file if the server wants one: the submitter's is enough. Run it again with
the same id at any later time: no work starts twice, and the stored result is printed.
"""

import asyncio
import json
import os
import sys

import nats
from nats.js.errors import NotFoundError


async def main(task_id: str, text: str, *flags: str) -> None:
    key = {"nkeys_seed": os.environ.get("NATS_NKEY"), "nkeys_seed_str": os.environ.get("NATS_NKEY_SEED")}
    async with await nats.connect(os.environ["NATS_URL"], **key) as client:
        jetstream = client.jetstream()
        await jetstream.publish("headrace.tasks", json.dumps({"task_id": task_id, "text": text}).encode())
        if "--no-wait" in flags:
            return
        # This reads every stored result. A service would keep its last sequence, and see each one once.
        seq = 0
        while True:
            try:
                message = await jetstream.get_msg(
                    "HEADRACE_RESULTS", seq=seq + 1, subject="headrace.results", next=True, direct=True
                )
            except NotFoundError:
                await asyncio.sleep(0.1)
                continue
            if json.loads(message.data)["task_id"] == task_id:
                print(message.data.decode())
                return
            seq = message.seq


asyncio.run(main(*sys.argv[1:]))
