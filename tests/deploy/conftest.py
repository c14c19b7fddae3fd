import subprocess

import pytest

from harness import BIN


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A prefix that `cmake --install` filled, and that was then moved."""
    folder = tmp_path_factory.mktemp("install")
    command = ["cmake", "--install", BIN.parent, "--prefix", folder / "prefix"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=120, umask=0o022)
    return (folder / "prefix").rename(folder / "moved here")
