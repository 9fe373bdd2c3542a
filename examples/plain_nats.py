"""Run a task with nothing but a NATS client.

    python plain_nats.py TASK_ID TEXT [--no-wait]

Set NATS_URL, and NATS_NKEY_SEED if the server wants a key. Run it again with the same id at any later
time: no work starts twice, and the stored result is printed.
"""

import asyncio
import json
import os
import sys

import nats


async def main(task_id: str, text: str, *flags: str) -> None:
    async with await nats.connect(os.environ["NATS_URL"], nkeys_seed_str=os.environ.get("NATS_NKEY_SEED")) as client:
        jetstream = client.jetstream()
        await jetstream.publish("headrace.tasks", json.dumps({"task_id": task_id, "text": text}).encode())
        if "--no-wait" in flags:
            return
        # This reads every stored result. A service would name a durable consumer, and see each one once.
        results = await jetstream.subscribe("headrace.results", ordered_consumer=True)
        async for message in results.messages:
            if json.loads(message.data)["task_id"] == task_id:
                print(message.data.decode())
                return


asyncio.run(main(*sys.argv[1:]))
