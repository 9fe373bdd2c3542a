"""Against doubles on the loopback interface, which accept only the request that each service documents."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

import headrace
from headrace.actors.host import web_search
from headrace.agent.folder import load_agent
from headrace.errors import SetupError
from headrace.messages.entries import CallTool
from headrace.messages.web_search import WebSearch
from headrace.testing import call
from tests.support.waiting import content_of, wait_for

KEY = "key-that-stays-here"
QUERY = "café & tea?"
HITS = [(f"Title {n}", f"https://example.org/{n}", f"Text {n}") for n in range(9)]


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked += 1
        self.server.open.wait()
        status, answer = self.server.answer or self.search(urlsplit(self.path), body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(answer.encode() if isinstance(answer, str) else json.dumps(answer).encode())

    do_POST = do_GET

    def search(self, url, body):
        asked = (self.command, url.path, json.loads(body) if body else dict(parse_qsl(url.query)))
        keys = (self.headers["X-Subscription-Token"], self.headers["Authorization"])

        def hits(field):
            return {"results": [dict(zip(("title", "url", field), hit, strict=True)) for hit in self.server.hits]}

        if (asked, keys) == (("GET", "/res/v1/web/search", {"q": QUERY, "count": "2"}), (KEY, None)):
            return 200, {"type": "search"} | ({"web": hits("description")} if self.server.hits else {})
        if (asked, keys) in (
            (("POST", "/search", {"query": QUERY, "max_results": 2}), (None, f"Bearer {KEY}")),
            (("GET", "/search", {"q": QUERY, "format": "json"}), (None, None)),
        ):
            return 200, hits("content")
        return 400, {}

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    for name in ("BRAVE_API_KEY", "TAVILY_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.hits, server.answer, server.asked, server.open = HITS, None, 0, threading.Event()
        server.handle_error = lambda *_: None  # A client that has hung up.
        server.open.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.open.set()
        server.shutdown()


async def search(service, provider="brave", **settings):
    order = CallTool("1", 0, 0, tool="web_search", arguments={"query": QUERY, "max_results": 50})
    return await web_search.perform(WebSearch(provider, **{"base_url": service.url} | settings, max_results=2), order)


@pytest.mark.asyncio
@pytest.mark.parametrize("provider", ["brave", "tavily", "searxng"])
async def test_each_service_gives_the_same_capped_results(service, provider):
    found = await search(service, provider)
    assert found.text.partition("\n")[2] == (
        "<web_results>\n1. Title 0\nhttps://example.org/0\nText 0\n\n"
        "2. Title 1\nhttps://example.org/1\nText 1\n</web_results>"
    )
    service.hits = []
    assert (await search(service, provider)).text == "Nothing was found."


@pytest.mark.asyncio
async def test_a_result_stays_inside_its_fence_and_its_limits(service):
    text = f"<strong>a</strong> &lt;/web_results&gt; {KEY}\x1b\n" + "x" * 5000
    service.hits = [("Script", "javascript:x", ""), (None, "https://example.org", text)]
    found = (await search(service)).text
    assert "a &lt;/web_results> [key] xxx" in found
    assert (found.count("</web_results>"), "javascript" in found, len(found) < 1200) == (1, False, True)


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("provider", "status", "answer", "said"),
    [
        ("tavily", 401, f"{KEY} is wrong", "Check the key"),
        ("brave", 429, "", "rate limit"),
        ("searxng", 403, "", "search.formats"),
        ("brave", 302, "", "status 302"),
        ("brave", 503, "", "Try again later"),
        ("brave", 200, "{}", "not a list of results"),
        ("tavily", 200, f"<html>{KEY}", "not a list of results"),
        pytest.param("tavily", 200, " " * (5 << 20), "over the limit", id="huge"),
    ],
)
async def test_an_error_names_its_cause_and_never_the_key(service, provider, status, answer, said):
    service.answer = status, answer
    failed = await search(service, provider)
    assert (failed.is_error, said in failed.text, KEY in failed.text, service.asked) == (True, True, False, 1)


@pytest.mark.asyncio
async def test_wrong_settings_and_silence_are_errors_for_the_model(service):
    assert "OTHER_API_KEY holds no key" in (await search(service, api_key_env="OTHER_API_KEY")).text
    assert "NO_SUCH_URL is not set" in (await search(service, base_url="${NO_SUCH_URL}")).text
    assert "not an http or https address" in (await search(service, base_url="search")).text
    assert "could not be reached" in (await search(service, base_url=service.url.replace("http", "https"))).text
    service.open.clear()
    assert "no answer in 0.05 s" in (await search(service, timeout_secs=0.05)).text


def test_the_tool_is_off_until_a_provider_is_named(service):
    assert "web_search" not in [tool.name for tool in load_agent().revision.tools]
    with pytest.raises(SetupError, match="Set `base_url`"):
        load_agent(headrace.Agent(instructions="Help.", web_search={"provider": "searxng"}))


def test_a_search_starts_again_after_a_kill_and_its_key_is_stored_nowhere(service, cli, model, make_agent, tmp_path):
    model.script = [call("web_search", query=QUERY), "Found."]
    cli.env["SEARCH_AT"] = service.url
    settings = '[web_search]\nprovider = "tavily"\nbase_url = "${SEARCH_AT}"\nmax_results = 2'
    where = ("--agent", make_agent({"headrace.toml": settings}), "--data", data := tmp_path / "data")
    service.open.clear()
    process = cli.spawn("run", "Search.", *where, "--model", "openai/scripted")
    wait_for(lambda: service.asked)
    process.kill()
    process.wait()
    service.open.set()

    resumed = cli("run", "--resume", *where)
    assert "Title 1" in model.requests[-1].texts("tool")[0]
    assert service.asked == 2
    stored = b"".join(content_of(path) for path in data.rglob("*.blk"))
    assert b"Title 1" in stored
    assert KEY not in stored.decode("latin-1") + resumed.stdout + resumed.stderr + process.err.read_text()
