"""`make bench`. Run it on a machine that does nothing else."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from bench import saved
from bench.measures import MEASURES, WHOLE_RUN, Measure
from bench.peers.contenders import ROOT
from bench.results import report
from bench.rig import Rig
from somgate.local.kafka_node import LocalKafka

RESULTS = ROOT / ".venv-bench" / "results"
_OTHER_CONDITIONS = ("against", "connections", "seconds", "warm_up", "small", "sync")
_OVERDUE = 3  # times a measure's usual length, and a first run's downloads on top
_DOWNLOAD_SECONDS = 180


class OverdueError(KeyboardInterrupt):
    """An event loop lets no other exception through."""


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def _counts(text: str) -> list[int]:
    if max(counts := [_positive(each) for each in text.split(",")]) > 1000:
        raise argparse.ArgumentTypeError("the load has stories for 1000 connections")
    return counts


def options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    add, usual = parser.add_argument, ", ".join(f"{name} ({each.seconds} s)" for name, each in MEASURES.items())
    add("measures", nargs="*", help=f"Any of {usual}. Default: all that docs/performance.md shows.")
    add("--rounds", type=_positive, help="In place of each measure's own number.")
    add("--missing", action="store_true", help="Leave out the measures that have saved results.")
    add("--write-docs", action="store_true", help="Put each measure's latest results into the docs.")
    add("--no-run", action="store_true", help="Measure nothing, and show the saved results.")
    add = parser.add_argument_group("A quick look, which saves nothing").add_argument
    add("--against", action="append", metavar="COMMIT", help="The other side of connections, drain and mix.")
    add("--alone", dest="against", action="store_const", const=[], help="Those three with no other side.")
    add("--connections", type=_counts, metavar="N,N", help="The numbers of connections.")
    add("--seconds", type=_positive, help="The length of a turn at each of them.")
    add("--warm-up", type=_positive, metavar="MESSAGES", help="What is sent before those turns.")
    add("--small", action="store_true", default=None, help="One round with little data, to try a measure out.")
    add("--sync", action="store_true", default=None, help="The broker that most measures share syncs too.")
    asked = parser.parse_args(arguments)
    asked.conditions = {name: value for name in _OTHER_CONDITIONS if (value := getattr(asked, name)) is not None}
    if unknown := set(asked.measures) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)}")
    if asked.conditions and (asked.missing or asked.write_docs or asked.no_run):
        parser.error("a quick look saves nothing, so it does not go with --missing, --write-docs or --no-run")
    if asked.no_run and (asked.measures or asked.missing):
        parser.error("--no-run takes no measures")
    return asked


@contextmanager
def _within(seconds: int) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise OverdueError(f"it had not ended after {seconds} s")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def run(measures: Mapping[str, Measure], asked: argparse.Namespace, scratch: Path, results: Path) -> list[str]:
    """Returns the names of those that failed. Their earlier results are forgotten, and the others go on."""
    conditions = {"seconds": 1} | asked.conditions if asked.small else dict(asked.conditions)
    syncs, failed, broker = conditions.pop("sync", False), [], None
    with ExitStack() as brokers:
        for name, measure in measures.items():
            print(f"\n## {name}", flush=True)
            rounds = asked.rounds or (1 if asked.small else measure.rounds)
            on, began = Rig("", scratch / name, rounds, **conditions), time.monotonic()
            on.folder.mkdir()
            limit = _OVERDUE * measure.seconds * max(rounds, measure.rounds) // measure.rounds + _DOWNLOAD_SECONDS
            try:
                with _within(0 if asked.conditions else limit):
                    if measure.shares_broker:
                        broker = broker or brokers.enter_context(LocalKafka(scratch / f"kafka-{name}", syncs=syncs))
                        on = replace(on, address=broker.address)
                    series = measure.run(on)
                if not asked.conditions:
                    saved.save(results, name, series)
                print(report.in_full(name, series))
                shutil.rmtree(on.folder, ignore_errors=True)
            except (Exception, OverdueError):
                traceback.print_exc()
                failed.append(name)
                if not asked.conditions:
                    saved.forget(results, name)
                brokers.close()  # the broker may be what failed
                broker = None
            print(f"\n{name} took {time.monotonic() - began:.0f} s.", flush=True)
    return failed


def _saved_results() -> saved.Results:
    return {name: series for name, series in saved.load(RESULTS).items() if name in MEASURES}


def main() -> None:
    asked, failed = options(sys.argv[1:]), []
    done = MEASURES if asked.no_run else _saved_results() if asked.missing else {}
    scratch = Path(tempfile.mkdtemp(prefix="somgate-bench-"))
    try:
        wanted = {name: MEASURES[name] for name in asked.measures or WHOLE_RUN if name not in done}
        failed = run(wanted, asked, scratch, RESULTS)
    finally:
        if not failed:
            shutil.rmtree(scratch)
    if not asked.conditions:
        if not (results := _saved_results()) and not failed:
            sys.exit(f"{RESULTS} holds no results of this machine. Run some measures first.")
        if len(wanted) != 1:
            print("", *report.places(results).values(), sep="\n\n")
        if missing := [name for name in WHOLE_RUN if name not in results]:
            print(f"\nNot yet measured: {' '.join(missing)}")
        if asked.write_docs:
            report.write_docs(results, saved.this_machine(), missing, ROOT / "docs")
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}. The logs are in {scratch}, which is yours to delete.")


if __name__ == "__main__":
    main()
