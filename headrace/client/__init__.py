"""The client: submit tasks, wait for results, follow activity, and read runs."""

from headrace.client.activity import Event
from headrace.client.blocking import BlockingClient
from headrace.client.client import Client
from headrace.client.runs import RunSummary, RunView
from headrace.client.tasks import Ticket

__all__ = ["BlockingClient", "Client", "Event", "RunSummary", "RunView", "Ticket"]
