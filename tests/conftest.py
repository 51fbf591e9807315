import os

import psutil
import pytest
from support import CommandLine, Ledger, Scripts

# Every test starts Python processes, which would otherwise compile the whole package each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_xdist_auto_num_workers(config):
    """The whole suite takes every core, and one more worker for the time that tests wait. Named files take none."""
    is_whole = all(os.path.isdir(arg) for arg in config.args) and not config.option.keyword
    return min(psutil.cpu_count() + 1, 8) if is_whole else 0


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


@pytest.fixture
def cli(capfd, monkeypatch):
    return CommandLine(capfd, monkeypatch)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    """A test may skip on a machine that lacks what it needs, but not in CI."""
    if report.skipped and os.environ.get("LOGOS_TESTS_SKIP_NOTHING"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
