"""What one event of an allowed person does: it starts, continues, steers or answers a run, or is a command.

After a crash the event is handled again. Its task's id comes from its key, and the one choice that depends on
the moment, whether it answers a question, is noted in the line's position before it is acted on.
"""

import re
from contextlib import suppress

from headrace import ids
from headrace.bridges.chat import wording
from headrace.bridges.chat.failures import PermanentError, RateLimitedError, described
from headrace.bridges.chat.lines import Cursor
from headrace.bridges.chat.platform import Event
from headrace.bridges.chat.records import Asked, Binding, asked_key, thread_key
from headrace.bridges.chat.scene import Scene, matches
from headrace.client.posts import post
from headrace.client.runs import RunView
from headrace.client.tasks import MAX_FILE_BYTES, MAX_FILES_BYTES, TaskFields, Ticket, new_task, publish
from headrace.errors import DamagedError, UsageError
from headrace.messages.base import FORMAT
from headrace.messages.posts import MAX_POST_CHARS
from headrace.messages.wire import MAX_FILES, Command, File, TaskOptions

_COMMAND = re.compile(rf"[/!]({'|'.join(wording.COMMANDS)})(?:\s+(.*))?", re.IGNORECASE | re.DOTALL | re.ASCII)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,64}/[\w.+-]{1,128}")
_ONLY_FILES = "See the attached files."
_INTAKE_SECS = 10


class Conversation:
    def __init__(self, scene: Scene, event: Event, seq: int, cursor: Cursor) -> None:
        self._scene = scene
        self._client = scene.client
        self._records = scene.records
        self._event = event
        self._seq = seq
        self._cursor = cursor
        self._here = scene.records.destination(event.place)
        self._principal = f"{scene.platform.name}:{event.user}"
        self._task_id = scene.task_prefix + ids.key(f"{event.place} {event.key}")
        self._binding = Binding(FORMAT, address=self._here)

    async def respond(self) -> None:
        """A `UsageError` is for the person to read."""
        event, text = self._event, self._event.text.strip()
        if event.pressed is not None:
            return await self._press(*event.pressed.partition(":")[::2])
        bound = await self._records.get(thread_key(event.place), Binding)
        self._binding = bound or self._binding
        if command := _COMMAND.fullmatch(text):
            await self._obey(command[1].lower(), command[2] or "")
        elif not (event.addressed or bound):
            pass  # Only a stranger called on the bot here.
        elif text or event.attachments:
            await self._hear(text or _ONLY_FILES)
        elif event.addressed:
            await self._obey("help", "")
        return None

    async def _hear(self, text: str) -> None:
        run = await self._run()
        requests = run.requests if run else ()
        if self._cursor.position.note is None:
            for request in requests:
                asked = await self._records.last(asked_key(self._event.place, request.request_id))
                # What was written before a question was posted is no answer to it.
                if request.kind == "question" and asked and asked.seq < self._seq:
                    await self._cursor.save(note=request.request_id)
                    break
        question = self._cursor.position.note
        if question and run:
            if self._event.attachments:  # An answer is only text.
                await self._submit(_ONLY_FILES)
            return await self._answer(run.run_id, question, text)
        await self._submit(text)
        if approval := next((request for request in requests if request.kind == "approval"), None):
            await self._say(wording.still_waiting(self._scene.platform, approval), approval.request_id)
        return None

    async def _answer(self, run_id: str, request_id: str, text: str) -> None:
        task_id = await self._client.answer(run_id, text, request_id, self._principal)
        self._scene.progress.show(self._event, Ticket(task_id))

    async def _obey(self, command: str, words: str) -> None:
        if command == "help":
            return await self._say(wording.help_text(self._scene.platform))
        if command in ("approve", "deny"):
            request_id, reason = [*words.split(maxsplit=1), "", ""][:2]
            return await self._say(await self._decide(request_id.strip("`").lower(), command == "approve", reason))
        run = await self._run()
        if command == "new":
            return await self._begin_anew(run, words)
        if run is None:
            raise UsageError("There is no conversation here yet.")
        if command == "cancel":
            if await self._client.cancel(run.run_id) is None:
                raise UsageError("Nothing is in progress.")
        elif command == "handoff":
            await self._hand_off(run, words)
        elif words:
            raise UsageError(f"`{self._scene.platform.command_prefix}{command}` takes no further words.")
        else:
            order: Command = "clear" if command == "clear" else "compact" if command == "compact" else "retry"
            await self._publish("", order, self._fields() | {"run_id": run.run_id})
        return None

    async def _begin_anew(self, run: RunView | None, text: str) -> None:
        """The old run is not retired, since another channel may share it."""
        if not (run and self._binding.address == self._new_address()):  # Else this event has been here before.
            if run and self._binding.address:
                await self._client.cancel(run.run_id)
            await self._bind(Binding(FORMAT, address=self._new_address()))
        await (self._submit(text) if text else self._say("This is a new conversation."))

    async def _hand_off(self, run: RunView, destination: str) -> None:
        if run.state in ("pending", "running", "waiting"):
            raise UsageError("The agent is in a turn. Let that end, or cancel it, and then hand off.")
        text = f"{self._principal} has handed a conversation over. Reply here to go on with it."
        if run.result and run.result.response:
            text += f" The last answer was:\n\n{run.result.response}"
        await post(self._client.deployment, destination, text[:MAX_POST_CHARS], self._task_id, run.run_id, self._here)
        await self._say(f"The conversation is on its way to {destination}.")

    async def _press(self, request_id: str, choice: str) -> None:
        if choice in (wording.APPROVE, wording.DENY):
            outcome = await self._decide(request_id, choice == wording.APPROVE, "")
        else:
            asked = await self._asked(request_id)
            offered = {str(number): each for number, each in enumerate(asked.options)}
            option = self._event.text.strip() if choice == wording.OWN_WORDS else offered.get(choice)
            if not option:
                raise UsageError("That is not one of the answers offered.")
            await self._answer(asked.run, request_id, option)
            outcome = f"Answered by {self._principal}: {option}"
        await self._say(outcome)
        await self._scene.progress.settle(self._event, outcome)

    async def _decide(self, request_id: str, approved: bool, reason: str) -> str:
        """Never without the id, or it might decide a request that the person has not seen."""
        asked = await self._asked(request_id)
        if approved and asked.is_cut:
            raise UsageError(wording.too_long(asked.run))
        decide = self._client.approve if approved else self._client.deny
        self._scene.progress.show(
            self._event, Ticket(await decide(asked.run, request_id, reason or None, self._principal))
        )
        return f"{'Approved' if approved else 'Denied'} by {self._principal}."

    async def _asked(self, request_id: str) -> Asked:
        if asked := await self._records.get(asked_key(self._event.place, request_id), Asked):
            return asked
        run = await self._run()
        waiting = ", ".join(f"`{each.request_id}`" for each in (run.requests if run else ()) if each.kind == "approval")
        raise UsageError(f"Name a request that was posted here, by its id.{waiting and f' Open now: {waiting}.'}")

    async def _submit(self, text: str) -> None:
        scene, event, binding = self._scene, self._event, self._binding
        task = self._fields()
        task["options"] = TaskOptions(on_busy=scene.settings.on_busy)
        task["files"] = [] if self._cursor.position.part else await self._files()
        if scene.platform.max_file_bytes:
            task["context"] = {"attachments": wording.HOW_TO_ATTACH}
        if binding.run:
            task["run_id"] = binding.run
        else:
            names = (event.place.channel, *event.routes)
            routed = (agent for pattern, agent in scene.settings.routes.items() if matches(pattern, names))
            task["agent"], task["address"] = next(routed, scene.agent), binding.address
        if not self._cursor.position.part:
            task = await scene.platform.prepare(event, task, binding.run)
        await self._publish(text, None, task)

    async def _publish(self, text: str, command: Command | None, fields: TaskFields) -> None:
        """The thread's next event waits until this task is in its run, which keeps them in order."""
        ticket = Ticket(self._task_id)
        if not self._cursor.position.part:
            await publish(self._client.deployment, new_task(text, command, **fields))
            await self._cursor.step_done(0)
        self._scene.progress.show(self._event, ticket)
        run_id = None
        with suppress(TimeoutError):
            run_id = await self._client.run_id(ticket, _INTAKE_SECS)
        if run_id is None:
            raise RateLimitedError(_INTAKE_SECS / 4)  # No supervisor is up.
        if not (self._binding.run or await self._client.was_rejected(ticket)):
            await self._bind(Binding(FORMAT, run_id, self._binding.address))

    async def _files(self) -> list[File]:
        files, room, platform = [], MAX_FILES_BYTES, self._scene.platform
        for number, each in enumerate(self._event.attachments):
            try:
                most = min(room, MAX_FILE_BYTES) if number < MAX_FILES else -1
                if each.size_bytes > most or len(data := await platform.fetch(each)) > most:
                    raise PermanentError(
                        f"A message may have {MAX_FILES} files of up to {MAX_FILE_BYTES >> 20} MiB, "
                        f"and {MAX_FILES_BYTES >> 20} MiB in all."
                    )
            except PermanentError as error:
                why = described(error, platform.secrets)
                await self._say(f"The agent does not get {each.name}. {why}", f"{self._event.key} {number}")
                continue
            room -= len(data)
            media_type = _MEDIA_TYPE.match(each.media_type or "")
            files.append(File(each.name[-256:] or "file", media_type[0] if media_type else None, data))
        return files

    async def _run(self) -> RunView | None:
        """The thread's run. One that was retired, removed or damaged makes room for a new conversation."""
        if not self._binding.run:
            return None
        with suppress(UsageError, DamagedError):
            if (run := await self._client.show(self._binding.run)).state != "retired":
                return run
        self._binding = Binding(FORMAT, address=self._new_address())
        return None

    async def _bind(self, binding: Binding) -> None:
        self._binding = binding
        await self._records.put(thread_key(self._event.place), binding)

    async def _say(self, text: str, key: str | None = None) -> None:
        await self._records.notice(self._event.place, text, key or self._event.key)

    def _new_address(self) -> str:
        return f"{self._here[:240]}#{self._task_id[-12:]}"

    def _fields(self) -> TaskFields:
        return {"task_id": self._task_id, "principal": self._principal, "reply_to": self._here}
