"""The kit: this host's Python and bash with their libraries, and the modules of a guest's first process.

It is mounted in each guest and started through its own loader, so an image needs no Python and no C library.
"""

import array  # noqa: F401  The socket module loads these two late.
import encodings.idna  # noqa: F401
import os
import re
import shutil
import subprocess
import sys
from importlib.util import cache_from_source

from headrace.sandbox_agents.guests import inside  # noqa: F401
from headrace.sandbox_agents.toolchains import KIT, KIT_LOADER


def pack(folder: str) -> None:
    """Call this in a new process: it takes the modules that are loaded."""
    programs = {"python": os.path.realpath(sys.executable), "bash": _found("bash")}
    extensions = _copy_modules(f"{folder}/modules")
    for name in ("bin", "lib"):
        os.mkdir(f"{folder}/{name}")
    for name, program in programs.items():
        shutil.copy(program, f"{folder}/{name}")
    needed = subprocess.run([_found("ldd"), *programs.values(), *extensions], capture_output=True, text=True).stdout
    for name, path in set(re.findall(r"^\s+(?:(\S+) => )?(/.*) \(0x", needed, re.MULTILINE)):
        shutil.copy(path, f"{folder}/lib/{os.path.basename(name) or 'loader'}")
    with open(f"{folder}/python._pth", "w") as search:
        search.write("modules\n")
    with open(os.open(f"{folder}/bin/bash", os.O_WRONLY | os.O_CREAT, 0o755), "w") as script:
        script.write(f'#!/bin/sh\nexec {" ".join(KIT_LOADER)} {KIT}/bash "$@"\n')


def _found(program: str) -> str:
    return shutil.which(program) or shutil.which(program, path=os.defpath) or program


def _copy_modules(folder: str) -> list[str]:
    """With their times, by which their compiled forms stay valid. Returns those that are shared libraries."""
    extensions = []
    for name, module in list(sys.modules.items()):
        file: str | None = getattr(module, "__file__", None)
        if not file or not module.__spec__ or module.__spec__.name != name:
            continue
        above = name.split(".")[: None if hasattr(module, "__path__") else -1]
        target = os.path.join(folder, *above, os.path.basename(file))
        os.makedirs(os.path.dirname(cache_from_source(target)), exist_ok=True)
        shutil.copy2(file, target)
        if not file.endswith(".py"):
            extensions.append(file)
        elif os.path.exists(compiled := cache_from_source(file)):
            shutil.copy2(compiled, cache_from_source(target))
    return extensions
