"""The client: submit tasks, wait for results, follow activity, and read runs."""

from headrace.client.activity import Event
from headrace.client.actors import QueueDepth
from headrace.client.blocking import BlockingClient
from headrace.client.client import Client
from headrace.client.files import Change, Export, FileInfo, StepInfo
from headrace.client.results import TypedResult
from headrace.client.revisions import Release
from headrace.client.runs import RunSummary, RunView
from headrace.client.schedules import ScheduleInfo
from headrace.client.stalls import Stall
from headrace.client.tasks import Ticket
from headrace.messages.presence import Presence
from headrace.messages.schedules import Firing
from headrace.messages.sql import Rows

__all__ = [
    "BlockingClient",
    "Change",
    "Client",
    "Event",
    "Export",
    "FileInfo",
    "Firing",
    "Presence",
    "QueueDepth",
    "Release",
    "Rows",
    "RunSummary",
    "RunView",
    "ScheduleInfo",
    "Stall",
    "StepInfo",
    "Ticket",
    "TypedResult",
]
