"""`make bench`. Run it on a machine that does nothing else."""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import (
    contenders,
    drain,
    http_rate,
    index_queries,
    inflating,
    large_state,
    latency,
    overload,
    parts,
    report,
    versions,
)
from bench.rig import Rig, Series
from bench.targets import Results
from somgate.local.kafka_node import LocalKafka

RESULTS = contenders.BUILT / "results.json"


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
    "drain": drain.measure,
    "http": http_rate.measure,
    "lone": latency.measure_lone,
    "steady": latency.measure_steady,
    "neighbours": latency.measure_beside_bulks,
    "state": large_state.measure,
    "inflating": inflating.measure,
    "assets": parts.measure_assets,
    "scaling": http_rate.measure_scaling,
    "fetching": parts.measure_fetching,
    "overload": _overload,
    "index": lambda on: _once(index_queries.measure(on.folder / "index")),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"Any of {', '.join(MEASURES)}. Default: all.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write-docs", action="store_true", help="Put each measure's latest results into the docs.")
    parser.add_argument("--against", action="append", metavar="COMMIT", help="Run drain or http against this commit.")
    asked = parser.parse_args()
    if unknown := set(asked.measures) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)}")
    if asked.against and not set(asked.measures) <= versions.MEASURES.keys():
        parser.error(f"--against goes with {' and '.join(versions.MEASURES)}")

    RESULTS.parent.mkdir(exist_ok=True)
    results: Results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    failed = []
    with TemporaryDirectory(prefix="somgate-bench-") as scratch, LocalKafka(Path(scratch, "kafka")) as broker:
        on = Rig(broker.address, Path(scratch), asked.rounds, broker.process.pid if broker.process else None)
        if asked.against:
            commands = versions.commands_for(on, asked.against)
            for name in asked.measures or versions.MEASURES:
                print(f"\n## {name}\n{versions.report(versions.MEASURES[name](on, commands))}", flush=True)
            return
        for name in asked.measures or MEASURES:
            print(f"\n## {name}", flush=True)
            try:
                results[name] = MEASURES[name](on)
            except Exception:  # the other measures are still worth their minutes
                traceback.print_exc()
                failed.append(name)
                continue
            RESULTS.write_text(json.dumps(results, indent=1))
            print(*report.tables({name: results[name]}).values(), sep="\n\n", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
    if asked.write_docs:
        report.write_docs(results, contenders.ROOT / "docs")


if __name__ == "__main__":
    main()
