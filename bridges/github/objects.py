"""GitHub's objects, as far as the bridge reads them. Webhooks and the API give them in the same shape."""

from datetime import datetime

from msgspec import Struct


class User(Struct):
    login: str = ""
    """Empty for an enterprise."""
    type: str = "User"


class App(Struct):
    slug: str
    owner: User | None = None
    permissions: dict[str, str] = {}
    events: tuple[str, ...] = ()

    @property
    def login(self) -> str:
        """Of its bot."""
        return f"{self.slug}[bot]"


class Installation(Struct):
    id: int


class Repository(Struct):
    full_name: str
    default_branch: str = ""


class Label(Struct):
    name: str


class Comment(Struct):
    """Also a review, and a comment on a line of a diff."""

    id: int
    user: User | None = None
    """None for an account that was deleted."""
    body: str | None = None
    in_reply_to_id: int | None = None
    path: str | None = None
    line: int | None = None
    diff_hunk: str = ""


class Issue(Struct, kw_only=True):
    number: int
    title: str
    user: User | None = None
    body: str | None = None
    state: str = "open"
    labels: tuple[Label, ...] = ()
    comments: int = 0
    updated_at: str = ""
    pull_request: dict[str, object] | None = None
    """Set if it is one."""


class Side(Struct):
    ref: str
    sha: str
    repo: Repository | None = None
    """None for a fork that was deleted."""


class Pull(Issue, kw_only=True):
    head: Side
    base: Side
    merged_at: str | None = None
    commits: int = 1


class Delivery(Struct):
    """One attempt to call the webhook."""

    id: int
    guid: str
    delivered_at: datetime
    status_code: int
    event: str
    action: str | None = None


def is_by(item: Comment | Issue, login: str) -> bool:
    return item.user is not None and item.user.login.casefold() == login.casefold()
