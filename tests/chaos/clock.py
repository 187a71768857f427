"""Runs somgate with a wrong clock. The product has no such hook, so this wraps Python's `time`."""

import os
import sys
import time
from pathlib import Path

COMMAND = (sys.executable, "-P", __file__)  # append the role
_SKEW = "clock-skew"


def shift(role, seconds):
    """Puts its clock this far ahead of the true time, from its next reading on."""
    role.folder.mkdir(parents=True, exist_ok=True)
    draft = role.folder / f"{_SKEW}.draft"
    draft.write_text(str(seconds))
    draft.rename(role.folder / _SKEW)


def install(folder):
    true_time_ns, path = time.time_ns, folder / _SKEW

    def time_ns():
        try:
            return true_time_ns() + int(float(path.read_bytes() or 0) * 1e9)
        except FileNotFoundError:
            return true_time_ns()

    time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9


if __name__ == "__main__":
    install(Path(os.environ["SOMGATE_DATA_DIR"]))
    from somgate.cli import main

    main()
