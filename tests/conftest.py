import os

import pytest
from support import Ledger, Scripts

# Every test starts Python processes, which would otherwise compile the whole package each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test has a working directory, and so a default log, of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOGOS_LOG", raising=False)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def scripts(tmp_path):
    running = Scripts(tmp_path)
    yield running
    running.stop()
