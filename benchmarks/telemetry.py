"""Prints what traces and metrics cost the actors' process: `python -m benchmarks.telemetry`."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
import uvloop

from benchmarks import task
from benchmarks.machine import describe
from headrace import Client
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent

ROUNDS, RUNS, STEPS = 5, 50, 10
MODES = ("off", "metrics", "traces", "traces with text", "traces, dead collector")
_AGENT = Path(__file__).parent / "agent"


class _Discard(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


async def work(mode: str, data: Path) -> None:
    registry = None
    if mode == "metrics":
        from prometheus_client import CollectorRegistry

        registry = CollectorRegistry()
    agent = load_agent(_AGENT)
    async with Client.connect(data=data) as client:
        await agent.publish(client.deployment)
        async with serve(client.connection, Options(agent=agent, metrics=registry), ["supervisor", "model", "host"]):
            await client.run(task.prompt(STEPS, 200))
            started = time.process_time()
            results = await asyncio.gather(*(client.run(task.prompt(STEPS, 200)) for _ in range(RUNS)))
            await asyncio.sleep(0.3)  # For the last export.
            assert all(result.state == "completed" for result in results), results
            step_secs = (time.process_time() - started) / (RUNS * STEPS)
            print(step_secs * 1000, started, psutil.Process().memory_info().rss / 2**20)


def measure(mode: str, model_port: str, collector_port: int) -> list[float]:
    variables = {"OPENAI_BASE_URL": f"http://127.0.0.1:{model_port}/v1", "OPENAI_API_KEY": "scripted"}
    if mode.startswith("traces"):
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector_port}"
        variables["OTEL_BSP_SCHEDULE_DELAY"] = "200"
        variables["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = str("text" in mode)
    with TemporaryDirectory(ignore_cleanup_errors=True) as data:
        command = [sys.executable, "-m", "benchmarks.telemetry", mode, data]
        printed = subprocess.run(command, env=os.environ | variables, check=True, capture_output=True).stdout
    return [float(word) for word in printed.split()]


def main() -> None:
    print(describe())
    collector, dead = (ThreadingHTTPServer(("127.0.0.1", 0), _Discard) for _ in range(2))
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.model"], stdout=subprocess.PIPE, text=True) as model:
        try:
            assert model.stdout
            port = model.stdout.readline().strip()
            rounds = [
                [measure(mode, port, (dead if "dead" in mode else collector).server_port) for mode in MODES]
                for _ in range(ROUNDS)
            ]
        finally:
            model.kill()
    print("| | CPU ms a step | CPU s to the first result | MiB |")
    for mode, *trials in zip(MODES, *rounds, strict=True):
        step, start, memory = map(median, zip(*trials, strict=True))
        print(f"| {mode} | {step:.2f} | {start:.2f} | {memory:.0f} |")


if __name__ == "__main__":
    uvloop.run(work(sys.argv[1], Path(sys.argv[2]))) if sys.argv[1:] else main()
