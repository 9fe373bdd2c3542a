"""HTTP and HTTPS servers on loopback, and a resolver for the sandbox's proxy that knows only them."""

import socket
import ssl
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from headrace.actors.executor.proxy import destinations
from headrace.actors.executor.proxy.authority import Authority

NAMES = ("site.test", "api.test", "other.test", "forged.test")


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        parsed = super().parse_request()
        self.server.web.requests.append((self.command, self.path, self.headers))
        return parsed

    def do_GET(self):
        if self.path.startswith("/private/") and "Authorization" not in self.headers:
            return self._answer(401, b"")
        if self.path.startswith("/to/"):
            return self._answer(302, b"", Location=self.path.removeprefix("/to/"))
        return super().do_GET()

    def do_POST(self):
        self._answer(200, b"%d" % len(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Web:
    """All serve the files in `root`. Only `forged` has a certificate that this process does not trust."""

    def __init__(self, root, stack):
        self.root, self.requests, self.lookups = root / "www", [], []
        self.root.mkdir()
        (self.root / "hello").write_text("hello\n")
        authority = Authority()
        (trusted := root / "trusted.pem").write_bytes(authority.certificate)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SSL_CERT_FILE", str(trusted))
        patch.setattr(destinations, "resolve", self._resolve)
        self.site = self._serve(stack, "site.test", None)
        self.api = self._serve(stack, "api.test", authority)
        self.other = self._serve(stack, "other.test", authority)
        self.forged = self._serve(stack, "forged.test", Authority())

    def listed(self, *hosts):
        """Each with its address, which is not public."""
        return tuple(entry for host in hosts for entry in (host, self.address(host)))

    def address(self, host):
        return f"127.0.0.1:{host.rpartition(':')[2]}"

    def header(self, name):
        """Its values in the last request."""
        return self.requests[-1][2].get_all(name)

    async def _resolve(self, name):
        self.lookups.append(name)
        if name not in NAMES:
            raise socket.gaierror
        return ["127.0.0.1"]

    def _serve(self, stack, name, authority):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=self.root)))
        server.web, server.handle_error = self, lambda *_: None
        if authority:
            context: ssl.SSLContext = authority.context(name)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"{name}:{server.server_port}"


@contextmanager
def open_web(root):
    with ExitStack() as stack:
        yield Web(root, stack)


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with open_web(tmp_path_factory.mktemp("web")) as servers:
        yield servers
