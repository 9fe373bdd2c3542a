"""The job that every system is given: its prompt, its one tool and its right answer."""

import base64
import os

MODEL = "scripted"
INSTRUCTIONS = "Call the tool until the job is done."


def prompt(steps: int, size: int) -> str:
    return f"Fetch {steps} pages of {size} bytes."


def parse_prompt(text: str) -> tuple[int, int]:
    steps, size = (int(word) for word in text.split() if word.isdigit())
    return steps, size


def answer(pages: int, total_bytes: int) -> str:
    return f"Read {total_bytes} bytes in {pages} pages."


async def fetch(page: int, size: int) -> str:
    """Fetch a page."""
    # Random text, which no store can shrink by much or keep only once.
    return base64.urlsafe_b64encode(os.urandom(size))[:size].decode()
