"""What a webhook's payload means. An edit means nothing, and neither does anything that a bot does."""

import re
from collections.abc import Sequence

from msgspec import Struct

from headrace.bridges.chat import Event
from headrace.bridges.chat.scene import matches
from headrace.bridges.chat.wording import COMMANDS
from headrace.bridges.github import markup
from headrace.bridges.github.objects import Comment, Installation, Issue, Label, Repository, User, is_by
from headrace.bridges.github.places import Spot

ACTIONS = {
    "issues": ("opened", "labeled"),
    "issue_comment": ("created",),
    "pull_request": ("opened", "labeled"),
    "pull_request_review": ("submitted",),
    "pull_request_review_comment": ("created",),
}
COMMAND = re.compile(rf"/({'|'.join(COMMANDS)})(?!\S)", re.IGNORECASE | re.ASCII)


class Payload(Struct):
    action: str
    repository: Repository
    sender: User
    installation: Installation | None = None
    issue: Issue | None = None
    pull_request: Issue | None = None
    comment: Comment | None = None
    review: Comment | None = None
    label: Label | None = None

    def event(self, kind: str, slug: str, labels: Sequence[str]) -> Event | None:
        """The signature covers only the body, so the key is made of that, and not of the delivery's id."""
        issue = self.issue or self.pull_request
        if not issue or self.action not in ACTIONS.get(kind, ()) or self.sender.type != "User":
            return None
        spot = Spot(self.repository.full_name.lower(), issue.number)
        user, routes = self.sender.login, tuple(f"label:{label.name}" for label in issue.labels)
        extra = {"reactions": f"issues/{issue.number}/reactions"}
        if self.action == "labeled":
            if not (self.label and any(matches(pattern, [self.label.name]) for pattern in labels)):
                return None
            what = "pull request" if self.pull_request else "issue"
            text = f"I have given this {what} the label {self.label.name!r}. Work on it."
            return Event(
                f"label {self.label.name} {issue.updated_at}", spot.place, user, text, routes=routes, extra=extra
            )
        said = self.comment or self.review or issue
        if not is_by(said, user):  # As when someone moves another's issue here.
            return None
        key = "opened"
        if self.review:
            key, extra = f"review {self.review.id}", {}
        elif self.comment:
            key, below = f"comment {self.comment.id}", "pulls" if self.comment.path else "issues"
            extra = {"reactions": f"{below}/comments/{self.comment.id}/reactions"}
            if self.comment.path:
                spot = spot._replace(review=self.comment.in_reply_to_id or self.comment.id)
        text, prose, quoted = markup.parted(said.body or "")
        addressed = bool(mention(slug).search(prose))
        if not addressed and prose.startswith("@"):  # It is for someone else.
            return None
        if mention(slug).match(prose):
            text, prose = (mention(slug).sub("", each, 1).strip() for each in (text, prose))
        if COMMAND.match(text.replace("!", "/", 1)) and not COMMAND.match(prose.replace("!", "/", 1)):
            text = f"```\n{text}\n```"  # GitHub shows it as code.
        if said is issue and not text:
            text = "Work on this."
        return Event(key, spot.place, user, text, addressed, routes=routes, extra=extra | {"quoted": quoted})


def mention(slug: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w/@`])@{re.escape(slug)}(?:\[bot\])?(?![\w/\[-])[:,]?", re.IGNORECASE)


def calls_on(slug: str, comment: str) -> bool:
    return bool(mention(slug).search(markup.parted(comment)[1]))
