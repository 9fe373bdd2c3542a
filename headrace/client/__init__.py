"""The client: submit tasks, wait for results, follow activity, and read runs."""

from headrace.client.activity import Event
from headrace.client.blocking import BlockingClient
from headrace.client.client import Client, Ticket
from headrace.client.runs import RunSummary, RunView

__all__ = ["BlockingClient", "Client", "Event", "RunSummary", "RunView", "Ticket"]
