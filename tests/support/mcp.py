"""Settings for MCP servers, and the small one over HTTP on loopback, with an authorisation server."""

import json
import threading
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support import mcp_server

CLIENT_SECRET = "the-client-secret"


def table(name, **keys):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
        return json.dumps(value, ensure_ascii=False)

    keys = {"connect_secs": 60} | ({"transport": "http"} if "url" in keys else {}) | keys
    return f"[mcp.servers.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def small(name="small", **keys):
    return table(name, command="python3", args=["-c", Path(mcp_server.__file__).read_text()], **keys)


def ask(stack, *replies, **task):
    """The result, and what the model read of each call in this turn."""
    answers = iter([*replies, "Done."])
    stack.model.script = lambda _: next(answers)
    result = stack.client.run("Work.", 90, **task)
    assert result.state == "completed", result.error
    calls = sum(len(reply.calls) for reply in replies)
    read = stack.model.requests[-1].texts("tool")
    return result, [unfenced(text) for text in read[len(read) - calls :]]


def unfenced(text):
    return text.removeprefix("<untrusted_output>\n").removesuffix("\n</untrusted_output>")


def offered(request):
    return [name for tool in request.body["tools"] if (name := tool["function"]["name"]).startswith("mcp__")]


class Remote(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.up = True
        self.tokens = None
        """Those that it accepts. With None it wants none."""
        self.methods = ["S256"]
        self.grants = []
        self.authorisation = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that was killed leaves a broken pipe."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, headers=()):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        remote, url = self.server, urlsplit(self.path)
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            self.reply(200, {"resource": remote.url, "authorization_servers": [remote.origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            about = {f"{key}_endpoint": f"{remote.origin}/{key}" for key in ("authorization", "token", "registration")}
            about |= {"issuer": remote.origin, "response_types_supported": ["code"]}
            self.reply(200, about | {"code_challenge_methods_supported": remote.methods})
        elif url.path == "/authorization":
            asked = remote.authorisation = dict(parse_qsl(url.query))
            back = urlencode({"code": "the-code", "state": asked["state"]})
            self.reply(302, headers={"Location": f"{asked['redirect_uri']}?{back}"})
        else:
            self.reply(405)

    def do_POST(self):
        remote, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if not remote.up:
            self.reply(503)
        elif self.path == "/registration":
            self.reply(201, json.loads(body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.grant(dict(parse_qsl(body.decode())), b64decode(token).decode() if scheme == "Basic" else "")
        elif remote.tokens is not None and token not in remote.tokens:
            where = f"{remote.origin}/.well-known/oauth-protected-resource/mcp"
            self.reply(401, {}, {"WWW-Authenticate": f'Bearer error="invalid_token", resource_metadata="{where}"'})
        else:
            answer = mcp_server.answer(json.loads(body))
            self.reply(200 if answer else 202, answer)

    def grant(self, form, basic):
        remote = self.server
        if form["grant_type"] == "authorization_code":
            challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=").decode()
            valid = challenge == remote.authorisation["code_challenge"]
        elif form["grant_type"] == "refresh_token":
            valid = form["refresh_token"] == "the-refresh-token"
        else:
            valid = CLIENT_SECRET in (form.get("client_secret"), basic.partition(":")[2])
        if not valid:
            return self.reply(400, {"error": "invalid_client"})
        remote.grants.append(form)
        remote.tokens.append(token := token_hex(12))
        tokens = {"access_token": token, "token_type": "Bearer", "refresh_token": "the-refresh-token"}
        return self.reply(200, tokens | {"expires_in": 3600})
