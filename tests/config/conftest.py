import os
from pathlib import Path

import pytest


@pytest.fixture
def write():
    def write_files(folder, files):
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content.encode())
        return folder

    return write_files


@pytest.fixture
def home(own_environment):
    return Path(os.environ["HEADRACE_HOME"])
