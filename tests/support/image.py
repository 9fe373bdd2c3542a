"""`docker/Dockerfile`, built on a base image that is made from this host's files."""

import json
import os
import shutil
import ssl
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=ROOT / ".tools" / "uv" / "bin") or shutil.which("uv")
_FOR_WHEELS = ("libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1")
_LARGE = ["boto3", "botocore", "duckdb", "hf-xet", "openai", "tokenizers"]
"""Left out for speed, unless `HEADRACE_TEST_WHOLE_IMAGE` is set."""
_UV_SETTINGS = """
cache-dir = "/cache"
link-mode = "copy"
tls-ca-store = "system"
exclude-dependencies = {left_out}
"""


def build_image(podman, tag="localhost/headrace:test"):
    """The packages come through this host's uv cache, and with its certificates."""
    if not UV:
        pytest.skip("this needs uv")
    library, python = Path(os.__file__).parent, Path(sys.executable).resolve()
    system = Path("/lib", sysconfig.get_config_var("MULTIARCH"))
    programs = [python, UV, shutil.which("bash"), *library.glob("lib-dynload/*.so"), *map(system.joinpath, _FOR_WHEELS)]
    links = {"/usr/local/bin/python3": str(python), "/usr/local/bin/uv": UV, "/etc/os-release": "/dev/null"}
    base = podman.image("headrace-base", programs, [library], links)

    cache = subprocess.check_output([UV, "cache", "dir"], text=True).strip()
    settings = podman.folder / "uv.toml"
    left_out = [] if os.environ.get("HEADRACE_TEST_WHOLE_IMAGE") else _LARGE
    settings.write_text(_UV_SETTINGS.format(left_out=json.dumps(left_out)))
    mounts = {
        cache: "/cache",
        settings: "/etc/uv/uv.toml",
        ssl.get_default_verify_paths().cafile: "/etc/ssl/certs/ca-certificates.crt",
    }
    podman(
        "build",
        *("--file", ROOT / "docker" / "Dockerfile", "--tag", tag, "--network=host", "--layers=false"),
        *(f"--build-arg={argument}" for argument in (f"BASE={base}", "PACKAGES=", "UV_COMPILE_BYTECODE=0")),
        *(f"--volume={source}:{target}" for source, target in mounts.items()),
        ROOT,
    )
    return tag
