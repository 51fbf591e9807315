import contextlib
import gc
import os
import shutil
import sys
import tempfile

import psutil
import pytest
from support import CommandLine, Ledger, Scripts

from logos import Runtime

# Every test starts Python processes, which would otherwise compile the whole package each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Make each test's default log a PostgreSQL database.")


def pytest_configure():
    """Files go in memory where there is room. No kill can tell, and nothing waits for the disk."""
    gc.set_threshold(50_000)  # The SDKs are millions of objects, which each full collection walks.
    memory = "/dev/shm"
    has_room = hasattr(os, "statvfs") and os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 2**32
    if has_room and "TMPDIR" not in os.environ and not os.statvfs(memory).f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = memory


def pytest_collection_finish():
    gc.freeze()


def pytest_xdist_auto_num_workers(config):
    """The whole suite takes every core, and one more worker for the time that tests wait. Named files take none."""
    is_whole = all(os.path.isdir(arg) for arg in config.args) and not config.option.keyword
    return min(psutil.cpu_count() + 1, 8) if is_whole else 0


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, request):
    """Each test has a working directory, and so a default log, of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOGOS_SITE", str(tmp_path / "site"))
    for name in ("LOGOS_LOG", "LOGOS_BUS", "LOGOS_LEASE", "LOGOS_NO_DRIVE"):
        monkeypatch.delenv(name, raising=False)
    if request.config.getoption("postgres"):
        monkeypatch.setenv("LOGOS_LOG", request.getfixturevalue("database"))


def server(kind, program, package):
    from rigs import servers

    if not servers.find(program):
        pytest.skip(f"It needs a real server. Install Debian's `{package}`, or put `{program}` on the path.")
    return contextlib.closing(getattr(servers, kind)())


@pytest.fixture(scope="session")
def postgres():
    with server("Postgres", "initdb", "postgresql") as running:
        yield running


@pytest.fixture
def database(postgres):
    return postgres.database()


@pytest.fixture(params=["sqlite", "postgres"])
def any_log(request, monkeypatch, own_folder):
    """Runs a test on each store, as the default log."""
    log = request.getfixturevalue("database") if request.param == "postgres" else ".logos/log.db"
    monkeypatch.setenv("LOGOS_LOG", log)
    return log


@pytest.fixture
def nats():
    with server("Nats", "nats-server", "nats-server") as running:
        yield running


@pytest.fixture(scope="module")
def few_modules(request):
    """Tools that guard an agent's code parse each local module of its process, which here would be every test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith("test_") and name != request.module.__name__]:
            patch.delitem(sys.modules, name)
        yield


@pytest.fixture
async def rt():
    """A runtime on the default log. Whatever the test does in it must replay."""
    async with Runtime() as runtime:
        yield runtime
        for found in await runtime.sessions():
            assert (replay := await runtime.history.replay(found.session, logged=True)).identical, str(replay)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def bank():
    from bank import Bank

    with contextlib.closing(Bank()) as running:
        yield running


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
