"""Forks the roles and commands that tests start from a Python that has made their imports, which are most of a start.

Each is still a child of the test's process, with its own id, environment and descriptors. These start anew:
`somgate up` and its roles, whatever runs through another program, and whatever needs other variables than settings.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from subprocess import PIPE, Popen
from unittest import mock

from tests.suite import fork_server

_PR_SET_CHILD_SUBREAPER = 36
# Each has only its own imports, because a module's metrics are exported once it is imported.
_ROLES = {
    "ingress": ("ingress.app", "ingress.portal"),
    "worker": ("streams.worker",),
    "delivery": ("streams.delivery.role",),
}
# For a role that a script changes before it is imported, or that is of an earlier release.
_LIBRARIES = (
    *("aiohttp.web", "confluent_kafka.admin", "faust", "faust.app.base", "jwt", "msgspec", "prometheus_client"),
    *("pydantic_settings", "rocksdict", "typer"),
)
_READ_AFTER_IMPORTS = ("SOMGATE_", "SSL_CERT_FILE", "PYTEST_", "TEST_KAFKA", "JAVA_")
_THEN_SOMGATE = "\nimport somgate.__main__  # patched\n"


def patched(script):
    """The command for a `somgate` that a script has changed. Its modules may have been imported before the script."""
    return [sys.executable, "-c", script + _THEN_SOMGATE]


def _imports_of(command):
    match command:
        case [sys.executable, "-c", script, *_, role] if role in _ROLES and script.endswith(_THEN_SOMGATE):
            return "somgate.cli", *_ROLES[role]
        case [sys.executable, "-P", _, role] if role in _ROLES:  # a file that does as `patched` does
            return "somgate.cli", *_ROLES[role]
        case [sys.executable, "-m", "somgate", name, *_] if name != "up":
            return "somgate.cli", *_ROLES.get(name, _ROLES["ingress"])
        case [sys.executable, "-c" | "-P", *_, role] if role in _ROLES and "-m" not in command:
            return _LIBRARIES
    return None


def _read_by_imports(env):
    return {name: value for name, value in env.items() if not name.startswith(_READ_AFTER_IMPORTS)}


class _Server:
    def __init__(self, modules, env):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(120)
        command = [sys.executable, "-P", fork_server.__file__, *modules]
        env = env | {"SSL_CERT_FILE": os.devnull}  # aiohttp loads the system's, for a client that somgate does not use
        with theirs:
            self._process = Popen(command, stdin=theirs, stdout=PIPE, stderr=PIPE, env=env)
        self._answer()

    def fork(self, request, descriptors):
        """The id of a new child of this process."""
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # only for now: other orphans would stay here as zombies
        try:
            socket.send_fds(self._channel, [json.dumps(request).encode()], descriptors)
            return int(self._answer())
        finally:
            libc.prctl(_PR_SET_CHILD_SUBREAPER, 0)

    def _answer(self):
        answer = self._channel.recv(100)
        assert answer, f"the fork server has ended:\n{self._process.communicate()[1].decode()}"
        return answer

    def close(self):
        self._process.kill()
        self._process.communicate()
        self._channel.close()


@contextmanager
def forked_starts():
    """Within it, `subprocess` forks what it can. Only Linux lets a process adopt another."""
    usual, one_at_a_time, stack = _read_by_imports(os.environ), threading.Lock(), ExitStack()

    @cache
    def server(modules):
        return stack.enter_context(closing(_Server(modules, usual)))

    class ForkingPopen(Popen):
        def _execute_child(self, *given):
            command, _, _, _, pass_fds, cwd, env, *_ = given
            pipes, new_session = given[10:16], given[21]
            env = dict(os.environ if env is None else env)
            modules = _imports_of(command)
            if not modules or pass_fds or _read_by_imports(env) != usual:
                return super()._execute_child(*given)
            request = {
                "arguments": list(map(os.fsdecode, command[1:])),
                "cwd": os.path.abspath(cwd or "."),
                "env": {name: os.fsdecode(value) for name, value in env.items()},
                "new_session": new_session,
            }
            ends = pipes[0], pipes[3], pipes[5]  # the child's, of its input, output and errors
            descriptors = [number if end == -1 else end for number, end in enumerate(ends)]
            with one_at_a_time:
                self.pid = server(modules).fork(request, descriptors)
            self._child_created = True
            return self._close_pipe_fds(*pipes)

    with stack, mock.patch.object(subprocess, "Popen", ForkingPopen if sys.platform == "linux" else Popen):
        yield
