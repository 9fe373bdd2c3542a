"""A question for a recorder, and its answer."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from headrace.errors import HeadraceError, SetupError, UsageError
from headrace.messages.base import Data

MAX_QUERY_BYTES = 256 << 10
MAX_ROWS = 1_000_000
MAX_RESULT_BYTES = 64 << 20
DEFAULT_SECS = 30.0
MAX_SECS = 600

PART_HEADER = "Headrace-Part"
"""`2/5` on the second of an answer's five messages."""
HEARTBEAT_SECS = 1.0
"""Until it has the answer, a recorder sends an empty message this often."""

Scalar = bool | int | float | str | None
Parameter = Scalar | list[Scalar]


class Query(Data, frozen=True, forbid_unknown_fields=True):
    sql: str
    parameters: list[Parameter] | dict[str, Parameter] = []
    """For `?` and `$1`, or for `$name`."""
    timeout_secs: Annotated[float, Meta(gt=0, le=MAX_SECS)] = DEFAULT_SECS

    def too_slow(self) -> UsageError:
        return UsageError(f"The query took more than {self.timeout_secs:g} s. Narrow it, or raise its timeout.")


class Rows(Struct, frozen=True):
    """Values are as in JSON, and times are ISO 8601 text in UTC."""

    columns: tuple[str, ...]
    types: tuple[str, ...]
    """As DuckDB names them."""
    rows: list[tuple[Any, ...]]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Refusal(Struct, frozen=True):
    error: str
    bad_query: bool
    """Or else the recorder is at fault."""

    @classmethod
    def of(cls, error: HeadraceError) -> "Refusal":
        return cls(str(error), isinstance(error, UsageError))

    def exception(self) -> HeadraceError:
        return UsageError(self.error) if self.bad_query else SetupError(self.error)


def read_query(data: bytes) -> Query:
    if len(data) > MAX_QUERY_BYTES:
        raise UsageError(
            f"The query has {len(data):,} bytes with its parameters, and the limit is {MAX_QUERY_BYTES:,}. Shorten it."
        )
    try:
        return msgspec.json.decode(data, type=Query)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"The query is not valid: {error}.") from None


def read_answer(data: bytes) -> Rows:
    if data.startswith(b'{"error"'):
        raise msgspec.json.decode(data, type=Refusal).exception()
    return msgspec.json.decode(data, type=Rows)
