"""Real repositories behind `git http-backend`, and what a person does to them."""

import asyncio
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
_WHO = ("-c", "user.name=person", "-c", "user.email=person@example.com")


def git(folder, *arguments):
    done = subprocess.run(["git", *_WHO, *arguments], cwd=folder, env=_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class GitServer:
    """A repository that has no commit yet costs nothing."""

    def __init__(self, root):
        self.root = Path(root)
        git(root, "init", "-q", "--bare", "--template=", "-b", "main", "empty")

    def folder(self, repository):
        return folder if (folder := self.root / repository).exists() else self.root / "empty"

    def commit(self, repository, files, ref="main", parent=None):
        """Each file is a text, or None to delete it."""
        ref = ref if ref.startswith("refs/") else f"refs/heads/{ref}"
        if not (self.root / repository).exists():
            git(self.root, "init", "-q", "--bare", "--template=", "-b", "main", repository)
        with TemporaryDirectory() as work:
            git(work, "init", "-q", "--template=")
            if parent := self.tip(repository, parent or ref):
                git(work, "fetch", "-q", self.folder(repository), parent)
                git(work, "checkout", "-q", parent)
            for name, text in files.items():
                (path := Path(work, name)).parent.mkdir(parents=True, exist_ok=True)
                path.unlink() if text is None else path.write_text(text)
            git(work, "add", "-Af")
            git(work, "commit", "-qm", "By a person")
            git(work, "push", "-qf", self.folder(repository), f"HEAD:{ref}")
        return self.tip(repository, ref)

    def tip(self, repository, ref):
        ref = ref if ref.startswith("refs/") else f"refs/heads/{ref}"
        return git(self.folder(repository), "for-each-ref", "--format=%(objectname)", ref).strip()

    def run(self, repository, *arguments):
        return git(self.folder(repository), *arguments)

    async def serve(self, request, repository, path, body):
        env = _ENV | {
            "GIT_PROJECT_ROOT": str(self.folder(repository)),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "app",
            "PATH_INFO": f"/{path}",
            "REQUEST_METHOD": request.method,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        done = await asyncio.to_thread(
            subprocess.run, ["git", "http-backend"], input=body, env=env, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(body=content, status=int(headers.pop("Status", "200")[:3]), headers=headers)
