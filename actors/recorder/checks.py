"""The rows for the evidence that a turn delivers."""

from collections.abc import Iterator

from headrace.actors.recorder import cuts
from headrace.messages.base import encode
from headrace.messages.verification import Verification
from headrace.messages.wire import Result
from headrace.store.records.tables import CheckRow, Json, Moment


def check_rows(result: Result, verification: Verification, at: Moment) -> Iterator[CheckRow]:
    """A workflow repeats its children's checks, which are recorded with those."""
    for check in verification.checks:
        if check.agent is None:
            yield CheckRow(
                run_id=result.run_id,
                agent=result.agent,
                task_id=result.task_id,
                lane=check.lane,
                command=check.command,
                status=check.status,
                reason=check.reason,
                exit_code=check.exit_code,
                call_id=check.call,
                attempts=check.attempts,
                failures=len(check.signatures),
                signatures=list(check.signatures),
                first_at=Moment(check.first_at) if check.first_at else None,
                last_at=Moment(check.last_at) if check.last_at else None,
                binding_id=check.binding_id,
                binding=Json(encode(check.binding).decode()) if check.binding else None,
                changed=list(check.changed),
                paths=list(check.paths),
                detail=cuts.start(check.detail),
                delivered_files=verification.files,
                tests_changed=list(verification.tests_changed),
                ended_at=at,
            )
