import contextlib
import os

import psutil
import pytest
from support import CommandLine, Ledger, Scripts

# Every test starts Python processes, which would otherwise compile the whole package each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Make each test's default log a PostgreSQL database.")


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
