"""`make bench`. Run it on a machine that does nothing else."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import (
    contenders,
    drain,
    fairness,
    http_rate,
    index_queries,
    inflating,
    kills,
    large_state,
    latency,
    links,
    overload,
    parts,
    push,
    queue_latency,
    queue_rates,
    recovery,
    report,
    saved,
    streams,
    tellings,
    versions,
)
from bench.headline import connections
from bench.rig import Rig, Series
from somgate.local.kafka_node import LocalKafka

RESULTS = contenders.BUILT / "results"


def _once(figures: dict[str, float]) -> Series:
    return {name: [value] for name, value in figures.items()}


def _overload(on: Rig) -> Series:
    rows = {}
    for name, phase in overload.measure(on.address, on.folder / "overload").items():
        served, refused = (phase["answers"].get(status, {}) for status in (202, 503))
        answers = [served.get("count", 0), *(refused.get(figure, 0) for figure in ("count", "median_ms", "p99_ms"))]
        rows[name.replace("_", " ")] = [
            phase["offered_per_second"],
            phase["peak_rss_mb"],
            *answers,
            phase["unanswered"],
        ]
    return rows


MEASURES: dict[str, Callable[[Rig], Series]] = {
    "connections": connections.measure,
    "drain": drain.measure,
    "mix": drain.measure_mix,
    "http": http_rate.measure,
    "lone": latency.measure_lone,
    "steady": latency.measure_steady,
    "neighbours": latency.measure_beside_bulks,
    "failover": recovery.measure_failover,
    "restart": recovery.measure_restart,
    "busy": recovery.measure_busy,
    "state": large_state.measure,
    "inflating": inflating.measure,
    "stages": parts.measure_stages,
    "assets": parts.measure_assets,
    "scaling": http_rate.measure_scaling,
    "fetching": parts.measure_fetching,
    "overload": _overload,
    "index": lambda on: _once(index_queries.measure(on.folder / "index")),
    "story-order": versions.measure_story_order,
    "telling": tellings.measure,
    "links": links.measure,
    "streams": streams.measure,
    "link-rows": versions.measure_link_rows,
    "poll": queue_latency.measure_poll,
    "queue": queue_rates.measure_drain,
    "push": push.measure,
    "idle": queue_rates.measure_idle,
    "stuck": queue_latency.measure_stuck,
    "behind": queue_rates.measure_behind,
    "kills": kills.measure,
    "fairness": fairness.measure,
}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    add = parser.add_argument
    add("measures", nargs="*", help=f"Any of {', '.join(MEASURES)}. Default: all.")
    add("--rounds", type=int, default=3)
    add("--missing", action="store_true", help="Leave out the measures that have saved results.")
    add("--write-docs", action="store_true", help="Put each measure's latest results into the docs.")
    add("--no-run", action="store_true", help="Measure nothing, and show the saved results.")
    add("--against", action="append", metavar="COMMIT", help=f"Run {', '.join(versions.MEASURES)} against it.")
    add("--sync", action="store_true", help="Have Kafka sync each write, as that of `somgate up` does. Saves nothing.")
    add("--small", action="store_true", help="Try kills or fairness with less data. Saves nothing.")
    add("--alone", action="store_true", help="In `connections`, measure only this tree.")
    add("--connections", type=lambda text: [int(each) for each in text.split(",")], default=Rig.connections)
    add("--seconds", type=float, default=Rig.seconds, help="Of a turn in `connections`.")
    add("--warm-up", type=int, default=Rig.warm_up, help="Messages before the turns of `connections`.")
    asked = parser.parse_args()
    if asked.measures == ["connections"]:
        return asked
    if unknown := set(asked.measures) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)}")
    if asked.rounds < 1:
        parser.error("--rounds must be at least 1")
    if asked.against and not set(asked.measures) <= versions.MEASURES.keys():
        parser.error(f"--against goes with {', '.join(versions.MEASURES)}")
    if asked.against and (asked.missing or asked.write_docs or asked.no_run):
        parser.error("--against saves nothing, so it does not go with --missing, --write-docs or --no-run")
    if (asked.sync or asked.small) and (asked.missing or asked.write_docs or asked.no_run):
        parser.error("--sync and --small save nothing, so they do not go with --missing, --write-docs or --no-run")
    if asked.small and (not asked.measures or set(asked.measures) - {"kills", "fairness"}):
        parser.error("--small goes with kills or fairness")
    if asked.no_run and (asked.measures or asked.missing):
        parser.error("--no-run takes no measures")
    return asked


@contextmanager
def _rig(asked: argparse.Namespace) -> Iterator[Rig]:
    with (
        TemporaryDirectory(prefix="somgate-bench-") as scratch,
        LocalKafka(Path(scratch, "kafka"), syncs=asked.sync) as broker,
    ):
        yield Rig(
            broker.address, Path(scratch), asked.rounds, broker.process.pid if broker.process else None, asked.small
        )


def _measure(on: Rig, name: str) -> bool:
    """Whether it gave results. Earlier ones do not outlive a failure."""
    print(f"\n## {name}", flush=True)
    began = time.monotonic()
    try:
        series = MEASURES[name](on)
    except Exception:  # the other measures are still worth their minutes
        traceback.print_exc()
        saved.forget(RESULTS, name)
        return False
    saved.save(RESULTS, name, series)
    print(*report.tables({name: series}).values(), f"It took {time.monotonic() - began:.0f} s.", sep="\n\n", flush=True)
    return True


def main() -> None:
    asked = _options()
    if asked.measures == ["connections"]:
        with TemporaryDirectory(prefix="somgate-bench-") as scratch:
            against = () if asked.alone else asked.against or Rig.against
            turns = asked.connections, asked.seconds, asked.warm_up
            on = Rig("", Path(scratch), asked.rounds, None, asked.small, against, *turns)
            print(report.connections(connections.measure(on)))
        return
    if asked.against:
        with _rig(asked) as on:
            try:
                commands = versions.commands_for(on, asked.against)
            except versions.MissingCommitError as error:
                sys.exit(f"--against: {error}")
            for name in asked.measures or versions.MEASURES:
                series, unit = versions.MEASURES[name](on, commands), " ms" if name == "poll" else "/s"
                print(f"\n## {name}\n{versions.report(series, unit)}", flush=True)
        return
    if asked.sync or asked.small:
        with _rig(asked) as on:
            for name in asked.measures or MEASURES:
                print(f"\n## {name}", *report.tables({name: MEASURES[name](on)}).values(), sep="\n\n", flush=True)
        return
    done = MEASURES if asked.no_run else saved.load(RESULTS) if asked.missing else {}
    if names := [name for name in asked.measures or MEASURES if name not in done]:
        with _rig(asked) as on:
            if failed := [name for name in names if not _measure(on, name)]:
                sys.exit(f"Failed: {', '.join(failed)}")
    if not (results := saved.load(RESULTS)):
        sys.exit(f"{RESULTS} holds no results of this machine. Run some measures first.")
    if asked.no_run:
        print(*report.tables(results).values(), sep="\n\n")
    if missing := [name for name in MEASURES if name not in results]:
        print(f"\nNot yet measured: {' '.join(missing)}")
    if asked.write_docs:
        report.write_docs(results, saved.this_machine(), missing, contenders.ROOT / "docs")


if __name__ == "__main__":
    main()
