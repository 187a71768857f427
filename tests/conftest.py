import gc
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from somgate import processes
from somgate.local.kafka_node import JVM_OPTIONS, LocalKafka
from tests.harness import Bus
from tests.messages import require_published_pack
from tests.suite.class_archive import use_class_archive
from tests.suite.cpu_report import CpuReport
from tests.suite.forking import forked_starts
from tests.suite.scheduling import FilePartScheduling

# They start first, so that no test process is left with one at the end.
LONGEST_FILES = {"test_secured_kafka", "test_up", "test_enrolment", "test_short_run", "test_upgrade", "test_restore"}
# Java compiles sooner and inlines more. That costs a broker's start a second, and saves a tenth of what follows.
FOR_A_LONG_RUN = (
    *("-XX:Tier3InvocationThreshold=60", "-XX:Tier3MinInvocationThreshold=30"),
    *("-XX:C1MaxInlineSize=70", "-XX:C1InlineStackLimit=10", "-XX:ReservedCodeCacheSize=240m"),
)


def pytest_addoption(parser):
    parser.addoption("--cpu", action="store_true", help="List the CPU seconds of each test file.")


def pytest_configure(config):
    if config.getoption("cpu"):
        config.pluginmanager.register(CpuReport())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka_address" in item.fixturenames:
            item.add_marker("broker")
    # A shared bus takes a tenth of a core even when idle, so the tests that use one come last.
    items.sort(key=lambda item: ("bus" in item.fixturenames, item.path.stem not in LONGEST_FILES))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return FilePartScheduling(config, log)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("published_pack"):
        require_published_pack()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A parallel run ends if a captured log holds half a surrogate pair."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Parallel test processes share one broker, which their parent starts."""
    # A shell's background job ignores SIGINT, and would pass that on to the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(50_000, 20, 20)
    config = session.config
    if parallel := getattr(config, "workerinput", None):
        # A port is free until its role has started, and between starts, so each test process has ports of its own.
        number = int(parallel["workerid"].removeprefix("gw"))
        processes.QUIET_PORTS = processes.QUIET_PORTS[number :: parallel["workercount"]]
    needs_broker = config.getoption("markexpr") != "not broker"
    if needs_broker and config.getoption("numprocesses", None) and not os.environ.get("TEST_KAFKA"):
        use_class_archive()
        if sys.platform == "linux":  # a tenth less CPU time for every broker, and more memory
            os.environ["JAVA_TOOL_OPTIONS"] += " -XX:+UseTransparentHugePages"
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="somgate-tests-")))
        node = stack.enter_context(LocalKafka(folder, syncs=False, jvm_options=[*JVM_OPTIONS, *FOR_A_LONG_RUN]))
        stack.callback(node.process.kill)  # an orderly stop would sync thousands of partitions
        os.environ["TEST_KAFKA"] = node.address


@pytest.fixture(scope="session", autouse=True)
def _forked_starts():
    with forked_starts():
        yield


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    """A real broker. TEST_KAFKA names a running one, to save its start while developing."""
    if address := os.environ.get("TEST_KAFKA"):
        yield address
    else:
        with LocalKafka(tmp_path_factory.mktemp("kafka"), syncs=False) as node:
            yield node.address


@pytest.fixture(scope="session")
def bus(kafka_address, tmp_path_factory):
    """One process of each role with default settings, shared by all tests that disturb none."""
    with Bus(kafka_address, tmp_path_factory.mktemp("bus"), portal_index=True) as shared:
        yield shared.start(deliveries=1)


@pytest.fixture(scope="session")
def regular(bus):
    """A producer with every grant. Its workspace is shared, so tests use new stories and ids."""
    return bus.connect()


@pytest.fixture
def client(bus):
    """A producer with every grant, alone in a new workspace."""
    return bus.connect()


@pytest.fixture
def new_bus(kafka_address, tmp_path):
    """Makes buses with their own topics and settings, and no processes yet."""
    with ExitStack() as stack:
        folders = (tmp_path / f"bus-{number}" for number in range(100))
        yield lambda **settings: stack.enter_context(Bus(kafka_address, next(folders), **settings))
