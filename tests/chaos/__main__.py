"""Runs somgate under load and faults, then checks its invariants. Exits with 1 on a violation."""

import argparse
import json
import logging
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.saved import this_machine
from tests.chaos import page
from tests.chaos.kinds import FAULTS
from tests.chaos.run import Plan, run, schedule
from tests.chaos.summary import as_text, summarise

_REPLICATED_SHARE = 0.08  # of the faults and messages, when both clusters run


def _options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="fixes the faults, their order and the messages (default: 1)")
    add("--messages", type=int, default=100_000, help="the least to send (default: 100000)")
    add("--faults", type=int, default=50, help="how many to inject (default: 50)")
    add("--brokers", type=int, choices=[1, 3], help="use only this cluster (default: one broker, then three)")
    add("--kinds", nargs="+", choices=FAULTS, metavar="KIND", help=f"only these, of: {', '.join(FAULTS)}")
    add("--workers", type=int, choices=range(2, 9), default=3, metavar="2..8", help="(default: 3)")
    add(
        "--session-timeout",
        type=float,
        metavar="SECONDS",
        help="the workers' and the delivery role's, in place of their default",
    )
    add("--json", type=Path, metavar="FILE", help="also write the summary here")
    add("--write-docs", action="store_true", help="put the results into docs/faults.md")
    options = parser.parse_args()
    if options.messages < 0 or options.faults < 0:
        parser.error("--messages and --faults cannot be negative")
    if options.kinds:
        options.brokers = options.brokers or (3 if "lose-leader" in options.kinds else 1)
        if (unfit := "lose-leader" if options.brokers == 1 else "pause-broker") in options.kinds:
            parser.error(f"{unfit} does not run with --brokers {options.brokers}")
    return options


def _plans(options):
    replicated = {1: 0, 3: 1, None: _REPLICATED_SHARE}[options.brokers]
    faults, messages = round(options.faults * replicated), round(options.messages * replicated)
    shares = {1: (options.faults - faults, options.messages - messages), 3: (faults, messages)}
    settings = {"partitions": 8, "session_timeout_seconds": options.session_timeout}
    for brokers in [options.brokers] if options.brokers else shares:
        faults, messages = shares[brokers]
        names = schedule(options.seed, brokers, faults, options.kinds)
        yield Plan(options.seed, brokers, messages, names, options.workers, settings)


def main():
    logging.getLogger("librdkafka").disabled = True  # it would report every fault, many times a second
    options, began, say = _options(), time.monotonic(), partial(print, flush=True)
    folder, results = Path(tempfile.mkdtemp(prefix="somgate-chaos-")), []
    for plan in _plans(options):
        say(f"Brokers: {plan.brokers}. Faults: {len(plan.faults)}. Logs: {folder / str(plan.brokers)}")
        results.append(run(plan, folder / str(plan.brokers), say))
    summary = summarise(results, time.monotonic() - began)
    say(f"\n{as_text(summary)}")
    if options.json:
        options.json.write_text(json.dumps(summary, indent=2) + "\n")
    if options.write_docs:
        page.write(summary, this_machine())
    if summary["first_violations"]:
        sys.exit(f"The logs and Kafka's data are kept in {folder}")
    shutil.rmtree(folder)


main()
