"""A process that signals itself after a chosen commit step. The product has no such hook, so this wraps it."""

import functools
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

COMMAND = (sys.executable, "-P", __file__)  # append the role
STEPS = ("send", "check_fence", "commit", "reply", "keep")
_ARMED, _SPRUNG = "trap.json", "trap.sprung"


def arm(worker, step, number=signal.SIGKILL, delay=0.0, having="outputs"):
    """The next transaction that has what `having` names, outputs or replies, springs it."""
    (worker.folder / _SPRUNG).unlink(missing_ok=True)
    draft = worker.folder / "trap.draft"
    draft.write_text(json.dumps({"step": step, "signal": int(number), "delay": delay, "having": having}))
    draft.rename(worker.folder / _ARMED)


def sprung(worker):
    return (worker.folder / _SPRUNG).exists()


def install(folder):
    from streams.engine.commit import Committer
    from streams.engine.state.changelog_writer import ChangelogWriter

    order = {}
    commit = Committer.commit

    def commit_with_order(self, batch):
        if (folder / _ARMED).exists():
            armed = json.loads((folder / _ARMED).read_text())
            if getattr(batch, armed["having"]):
                order.update(armed)
        commit(self, batch)

    def trapped(method):
        @functools.wraps(method)
        def step(*arguments):
            result = method(*arguments)
            if order.get("step") == method.__name__:
                time.sleep(order["delay"])  # lets some, all or none of what is queued reach the broker
                (folder / _ARMED).rename(folder / _SPRUNG)
                number = order["signal"]
                order.clear()
                signal.raise_signal(number)
            return result

        return step

    for owner, name in zip(
        (ChangelogWriter, ChangelogWriter, ChangelogWriter, Committer, Committer), STEPS, strict=True
    ):
        setattr(owner, name, trapped(getattr(owner, name)))
    Committer.commit = commit_with_order


if __name__ == "__main__":
    data_dir = Path(os.environ["SOMGATE_DATA_DIR"])
    runpy.run_path(str(Path(__file__).with_name("clock.py")))["install"](data_dir)  # `tests` is not on the path
    install(data_dir)
    from somgate.cli import main

    main()
