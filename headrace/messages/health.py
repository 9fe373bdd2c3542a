"""What a process says when it is asked whether it takes work."""

from typing import Literal

from msgspec import Struct


class Health(Struct, frozen=True):
    """`troubles` says what is wrong, by the name of the part."""

    status: Literal["ok", "failing"]
    troubles: dict[str, str]

    @classmethod
    def of(cls, troubles: dict[str, str]) -> "Health":
        return cls("failing" if troubles else "ok", troubles)
