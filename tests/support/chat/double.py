"""What the double of a chat platform gives the contract suite. A platform adds its wire format in a subclass."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from time import monotonic
from typing import NamedTuple

import httpx
from aiohttp import web
from anyio.from_thread import start_blocking_portal


class Fault(Enum):
    """What becomes of one try to post."""

    NONE = auto()
    LIMITED = auto()
    """A 429 that asks for a pause of a second."""
    BLOCKED = auto()
    """A 429 that asks for ten minutes."""
    BROKEN = auto()
    """A 500 whose body repeats the request's credentials."""
    REFUSED = auto()
    """An error that no repeat would mend."""
    UNANSWERED = auto()
    """The message is posted, and the answer never comes."""


class RefusedError(Exception):
    pass


_NUMBERS = count(1)
"""Shared, so that two doubles on one deployment never use the same id."""
PAUSES = {Fault.LIMITED: 1, Fault.BLOCKED: 600}


class Thread(NamedTuple):
    channel: str
    id: str | None = None

    def __str__(self):
        return f"{self.channel}/{self.id}" if self.id else self.channel


@dataclass
class Post:
    thread: Thread
    """Where a reply to it goes."""
    text: str = ""
    """As a person reads it, with escapes undone and code between fences."""
    buttons: dict[str, str] = field(default_factory=dict)
    """From label to value."""
    file: tuple[str, bytes] | None = None
    id: str = ""
    raw: object = None
    private: bool = False
    """Whether only one person sees it."""


class Double(ABC):
    name: str
    members: tuple[str, str]
    stranger: str
    secrets: tuple[str, ...]
    required: str
    """A variable without which the bridge must not start."""
    pings: str
    """Text that would notify people if it were posted as it is."""
    has_buttons = True
    takes_files = True
    sends_files = True
    hears_chatter = True
    """Whether the bridge gets messages that do not mention it."""
    refuses_in_private = False
    sends_once = True
    """Whether the bridge can tell that a message whose answer was lost did arrive."""
    settings = ""
    """Further lines for its table in headrace.toml."""

    def __init__(self):
        self.url = ""
        self.bridge_url = None
        """Where the bridge listens now, if it does."""
        self.posts = []
        self.violations = []
        """Each way in which the bridge broke the platform's rules. No test may leave one."""
        self.faults = defaultdict(deque)
        """For each channel, what becomes of the next tries."""
        self.numbers = _NUMBERS
        self.least_gap_secs = 0
        """Between two posts in a channel. Most tests lift the platform's pace, to be quick."""
        self._paused_until = {}

    @property
    @abstractmethod
    def env(self):
        """The bridge's variables."""

    @abstractmethod
    def add_routes(self, router): ...

    @abstractmethod
    def channel(self, kind="plain"):
        """A new channel. Those of a kind, which is `plain`, `routed` or `open`, match `glob(kind)`."""

    @abstractmethod
    def glob(self, kind): ...

    @abstractmethod
    def say(self, where, text, user=None, *, mention=True, files=()):
        """Write in a channel or a `Thread`, by default as the first member. Returns the thread once the bridge has
        acknowledged. Each file is a name and bytes."""

    @abstractmethod
    def repeat(self):
        """Deliver the last event again."""

    def press(self, post, label, user=None):
        raise NotImplementedError

    def opened_by(self, post):
        """Where to reply to a post that brought a run from elsewhere."""
        return post.thread

    def posted(self, where):
        """The bridge's posts in a channel or a `Thread`."""
        return [post for post in self.posts if where in (post.thread, post.thread.channel)]

    def require(self, condition, error):
        """Note a broken rule, and refuse the call."""
        if not condition:
            self.violations.append(error)
            raise RefusedError(error)

    def next_fault(self, channel):
        """Call this for each try to post."""
        if monotonic() < self._paused_until.get(channel, 0):
            self.violations.append(f"A post to {channel} came during a pause that was asked for.")
        fault = self.faults[channel].popleft() if self.faults[channel] else Fault.NONE
        self._paused_until[channel] = monotonic() + PAUSES.get(fault, self.least_gap_secs)
        return fault

    async def record(self, post, fault):
        self.posts.append(post)
        if fault is Fault.UNANSWERED:
            await asyncio.Event().wait()

    @contextmanager
    def running(self):
        with (
            httpx.Client(trust_env=False, timeout=30) as self.http,
            start_blocking_portal() as self.portal,
            self.portal.wrap_async_context_manager(self._serving()),
        ):
            yield self

    @asynccontextmanager
    async def _serving(self):
        app = web.Application(client_max_size=32 << 20)
        self.add_routes(app.router)
        runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield
        finally:
            await runner.cleanup()
