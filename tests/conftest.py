import os
import subprocess
import sysconfig
import threading
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

EXPECTED_SKIPS = ("CSIRIG_GRBL_IMAGE", "CSIRIG_GRBLHAL")  # firmware is built by hand
ENDING_S = 10  # for a thread or a process that was told to end
LIBRARIES_THREADS = ("AnyIO", "Dask", "dask", "Profile", "pytest_timeout")


def pytest_configure(config):
    for rule in (
        "error:::csirig",
        r"error:::csirig\..*",
        "error::pytest.PytestUnhandledThreadExceptionWarning",
        "error::pytest.PytestUnraisableExceptionWarning",
    ):
        config.addinivalue_line("filterwarnings", rule)


def fail_unexpected_skip(report):
    """CI installs all that the tests need, so a skip there hides something."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = str(report.longrepr)
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))


@pytest.fixture(autouse=True)
def nothing_left_running():
    threads_before, children_before = set(threading.enumerate()), set(psutil.Process().children())
    yield
    threads = [
        thread
        for thread in set(threading.enumerate()) - threads_before
        if not isinstance(thread, threading._DummyThread) and not thread.name.startswith(LIBRARIES_THREADS)
    ]
    for thread in threads:
        thread.join(ENDING_S)
    children = [child for child in set(psutil.Process().children()) - children_before if is_ours(child)]
    _, children = psutil.wait_procs(children, ENDING_S)
    left = [thread.name for thread in threads if thread.is_alive()] + [child.cmdline() for child in children]
    for child in children:
        child.kill()
    assert not left, f"the test left these running: {left}"


def is_ours(child):
    """Python's resource tracker serves the whole test run."""
    try:
        return "resource_tracker" not in " ".join(child.cmdline())
    except psutil.Error:
        return False


@pytest.fixture(autouse=True, scope="session")
def session_home(tmp_path_factory):
    os.environ["CSIRIG_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["CSIRIG_SHARED"] = str(tmp_path_factory.mktemp("shared"))


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CSIRIG_HOME", str(home))
    monkeypatch.setenv("CSIRIG_SHARED", str(home / "shared"))


@pytest.fixture(scope="session")
def reference_data():
    """Real samples and firmware transcripts, which are not ours to ship."""
    folder = Path(os.environ.get("CSIRIG_REFERENCE_DATA", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent; see docs/development.md")
    return folder


@pytest.fixture(scope="session")
def csirig():
    """Runs the installed command as a user does, with no terminal."""

    def run(*arguments, status=0, **options):
        command = [Path(sysconfig.get_path("scripts"), "csirig"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
