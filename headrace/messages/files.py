"""What orders and outcomes say of a run's files."""

from headrace.messages.base import Data
from headrace.messages.wire import Digest


class Files(Data, frozen=True):
    """A run's files as its journal has them. By this an executor tells whether its own copy is the current one."""

    snapshot: Digest | None = None
    """None while no file has been stored."""
    space: str = ""
    """The bucket that has the snapshot."""
    copy: str | None = None
    """The working copy that is current. Each new one gets a random name."""
    serial: int = 0
    """It rises with each snapshot and each restore, which orders the outcomes of calls that ran side by side."""
    resets: int = 0
    """How many calls have ended with no outcome from their executor. After each, the files go back."""
    unsaved: str | None = None
    """Why the working copy has changes that the snapshot lacks."""

    def continues(self, other: "Files") -> bool:
        """Whether no executor has committed anything between the two."""
        return (self.copy, self.serial) == (other.copy, other.serial)


class Saved(Data, frozen=True):
    """In an outcome: the files after the call, if they are not as its order had them."""

    files: Files
    replaces: Files | None = None
    """For a new working copy: what it was made from."""
    start: Digest | None = None
    """For a run's first working copy: the snapshot of the files that it began with."""
    restored: str = ""
    """For the model: that the files were restored, and what is missing."""
    home: str | None = None
    """From a child that shares the files: the executor that has them."""
