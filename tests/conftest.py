import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import serving


@pytest.fixture
def serve():
    """`serve(handler)` gives the URL of a server that lasts for the test."""
    with ExitStack() as stack:
        yield lambda handler: stack.enter_context(serving(handler))


@pytest.fixture(autouse=True, scope="session")
def short_collections():
    """A full collection walks every imported SDK, and would stall a test's server meanwhile."""
    gc.freeze()


@pytest.fixture(scope="session")
def public_data():
    if "LOADGEN_PUBLIC_DATA" not in os.environ:
        pytest.skip("LOADGEN_PUBLIC_DATA does not name a folder of public data")
    return Path(os.environ["LOADGEN_PUBLIC_DATA"])


def pytest_runtest_setup(item):
    """Collect the SDK clients that earlier tests left open, before an async test starts.

    Collected during it, such a client would try to close itself on that test's loop, and fail it.
    """
    if item.get_closest_marker("anyio") and {"openai", "anthropic"} & sys.modules.keys():
        gc.collect()


def pytest_sessionfinish(session):
    """In CI a skipped test is a failed one."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("LOADGEN_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
