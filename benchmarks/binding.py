"""Prints what a binding costs beside `git status`: `python -m benchmarks.binding [REPOSITORY]...`.

With no repository, two are made from the source of the installed packages, of 5,000 and of 50,000 files.
"""

import asyncio
import shutil
import subprocess
import sys
import sysconfig
from itertools import count, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from headrace.actors.executor.checks.bindings import Bindings
from headrace.actors.executor.checks.visiting import visit
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.verification import Checking, Lanes

SIZES = (5_000, 50_000)
ROUNDS = 21
COMMAND = "python3 -m pytest"


def make_repository(folder: Path, files: int) -> None:
    packages = Path(sysconfig.get_path("purelib"))
    sources = sorted(path for path in packages.rglob("*.py") if path.is_file())
    places = ((source, folder / str(copy) / source.relative_to(packages)) for copy in count() for source in sources)
    for source, target in islice(places, files):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    who = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost", "-c", "gc.auto=0")
    for arguments in (("init", "-q"), ("add", "-A"), (*who, "commit", "-qm", "Add the files")):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def git_status_ms(folder: Path) -> float:
    start = perf_counter()
    subprocess.run(["git", "status", "--porcelain"], cwd=folder, check=True, capture_output=True)
    return (perf_counter() - start) * 1000


async def measure(folder: Path, *, edit: bool) -> None:
    bindings, checking = Bindings(), Checking(lanes=Lanes((COMMAND,)))
    async with visit(folder, SandboxPolicy()) as (spec, perform):

        async def binding_ms() -> float:
            start = perf_counter()
            (await bindings.capture(spec, checking, perform)).binding(COMMAND, COMMAND)
            return (perf_counter() - start) * 1000

        cold = await binding_ms()
        pairs = [(git_status_ms(folder), await binding_ms()) for _ in range(ROUNDS)]
        git, warm = map(median, zip(*pairs, strict=True))
        files = (await bindings.capture(spec, checking, perform)).sight.files.whole()
        print(f"{len(files):,} files: git status {git:.1f} ms, warm binding {warm:.1f} ms ({warm / git:.2f} times)")
        print(f"  first binding, with the sandbox's start: {cold:.0f} ms")
        if edit:
            for name, paths in (("an edit", map(bytes.decode, files)), ("a new file", map("{}.py".format, count()))):
                times = []
                for path in islice(paths, 5):
                    (folder / path).write_text("edited = True\n")
                    times.append(await binding_ms())
                print(f"  after {name}: {median(times):.0f} ms")


def main() -> None:
    for named in sys.argv[1:]:
        asyncio.run(measure(Path(named), edit=False))
    for size in () if sys.argv[1:] else SIZES:
        with TemporaryDirectory() as folder:
            make_repository(Path(folder), size)
            asyncio.run(measure(Path(folder), edit=True))


if __name__ == "__main__":
    main()
