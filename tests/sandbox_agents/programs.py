import shutil

import pytest


def needs(program):
    """An ordinary user may be unable to read the toolchains on this PATH, so the tests use the system's."""
    if not shutil.which(program, path="/usr/local/bin:/usr/bin:/bin"):
        pytest.skip(f"{program} is not installed; .ci/run installs it")
