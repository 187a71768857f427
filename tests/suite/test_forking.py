import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness import SOMGATE, environment
from tests.suite import fork_server


@pytest.mark.parametrize(("variables", "forks"), [({}, sys.platform == "linux"), ({"TZ": "Asia/Kathmandu"}, False)])
def test_a_command_is_a_child_that_acts_alike_and_is_forked_unless_its_imports_might_differ(variables, forks, tmp_path):
    (tmp_path / "broken.json").write_text("{")
    command, pipes = [*SOMGATE, "check", "-", "broken.json"], dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, env=environment() | variables, text=True, **pipes) as process:
        child = psutil.Process(process.pid)
        assert (child.ppid(), fork_server.__file__ in child.cmdline()) == (os.getpid(), forks)
        assert "broken.json" in process.communicate("{}")[0]
    assert process.returncode == 1


def test_no_module_keeps_the_clock_that_it_found_at_import_so_a_forked_role_can_be_given_a_wrong_one():
    keeps = re.compile(r"from time import .*\btime(_ns)?\b|\btime\.time(_ns)?\b(?!\()")
    root = Path(__file__).parents[2]
    sources = [path for package in ("somgate", "ingress", "streams") for path in (root / package).rglob("*.py")]
    assert sources
    assert [path for path in sources if keeps.search(path.read_text())] == []
