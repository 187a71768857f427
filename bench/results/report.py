"""Results as Markdown, for the terminal and for docs/performance.md."""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from bench.headline.up import PARTS
from bench.peers.releases import NOW
from bench.queues.kills import CLIENTS
from bench.results.chart import chart
from bench.results.targets import KILL_CASES, NOISE_BOUND, NOISE_CASES, Target, measured, ratios
from bench.rig import Series
from bench.saved import Results

_CHART = "images/performance.svg"
_PANELS = {"rate": "Accepted a second", "p50": "A publish's p50, in ms", "p99": "A publish's p99, in ms"}
_SIZED_FOR, _USE = 100_000, 0.7  # messages a second, and the share of each core that they may take


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _middle(values: list[float], unit: str = "") -> str:
    return _number(median(values)) + unit


def _spread(values: list[float], unit: str = "") -> str:
    middle = _middle(values, unit)
    return f"{middle} ({_number(min(values))}\N{EN DASH}{_number(max(values))})" if len(values) > 1 else middle


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = list(head)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _sides_and_counts(series: Series) -> tuple[list[str], list[int]]:
    turns = [name.split()[:2] for name in series if name.endswith(" rate")]
    return list(dict(turns)), sorted({int(count) for _, count in turns})


def _rates(series: Series) -> str:
    sides, counts = _sides_and_counts(series)

    def cell(turn: str) -> str:
        rate, p50, p99 = (_middle(series[f"{turn} {figure}"]) for figure in _PANELS)
        return f"**{rate}**, {p50}, {p99}"

    rows = [(str(count), *(cell(f"{side} {count}") for side in sides)) for count in counts]
    return _table(("Connections", *sides), rows)


def _lone(series: Series) -> str:
    sides, _ = _sides_and_counts(series)
    labels = {"lone": "A lone publish", "to consumer": "From a publish to a waiting consumer"}
    rows = [(label, *(_middle(series[f"{side} {name}"], " ms") for side in sides)) for name, label in labels.items()]
    return _table(("p50", *sides), rows)


def _cpu(series: Series, side: str = NOW) -> str:
    turns = {str(count): (count, " ms") for count in _sides_and_counts(series)[1]} | {"Idle, of a core": ("idle", "%")}
    rows = [
        (label, *(_middle(series[f"{side} {turn} {part}"], unit) for part in PARTS))
        for label, (turn, unit) in turns.items()
    ]
    return _table(("Connections", *(part.capitalize() for part in PARTS)), rows)


def _targets(results: Results) -> str:
    def row(target: Target) -> tuple[str, ...]:
        ours = results[target.measure][target.ours]
        figures = (_middle(ours, target.unit), _spread(target.values(results)))
        bound = f"{'≥' if target.at_least else '≤'} {target.bound:g}" + ("" if target.is_met(results) else ", missed")
        shown = figures if target.against else (_spread(ours, target.unit), "")
        return f"`{target.measure}`: {target.label}", *shown, bound

    rows = list(map(row, measured(results)))
    return _table(("Measure", "somgate", "Ratio", "Target"), rows) if rows else ""


def _at_most(bound: float, *figures: list[float], unit: str = "") -> str:
    return f"≤ {bound:g}{unit}" + ("" if max(map(median, figures)) <= bound else ", missed")


def _kills(series: Series) -> str:
    rows = []
    for case, (label, bound) in KILL_CASES.items():
        times = [series[f"{case}, {client}"] for client in CLIENTS]
        rows.append((label, *(_spread(each, " s") for each in times), _at_most(bound, *times, unit=" s")))
    return _table(("The kill", *(client[0].upper() + client[1:] for client in CLIENTS), "Target"), rows)


def _fairness(series: Series) -> str:
    rows = []
    for case, label in NOISE_CASES.items():
        slower = ratios(series[case], series[f"{case} quiet"])
        rows.append((label, _middle(series[case], " ms"), _spread(slower), _at_most(NOISE_BOUND, slower)))
    return _table(("Beside", "Publish to poll p50", "Against quiet", "Target"), rows)


def _sizing(results: Results) -> str:
    series = results["connections"]
    most = _sides_and_counts(series)[1][-1]

    def cores(milliseconds: float) -> str:
        return _number(milliseconds * _SIZED_FOR / 1000 / _USE)

    return (
        f"At the cost of {most} connections and {_USE:.0%} use, that rate takes"
        f" {cores(median(series[f'{NOW} {most} all']))} cores before replication. Each worker would need"
        f" {cores(1000 / median(results['drain']['rebuild']))} cores just to follow the others."
    )


def _headline(results: Results) -> Series:
    return results.get("connections", {}) | results.get("queue-peers", {})


def places(results: Results) -> dict[str, str]:
    """The main figures, by the name of their place in docs/performance.md."""
    made: dict[str, str] = {}
    if headline := _headline(results):
        made |= {"rates": _rates(headline), "lone": _lone(headline)}
    if targets := _targets(results):
        made["targets"] = targets
    tables = {"connections": _cpu, "kills": _kills, "fairness": _fairness}
    made |= {name: make(results[name]) for name, make in tables.items() if name in results}
    if {"connections", "drain"} <= results.keys():
        made["sizing"] = _sizing(results)
    return made


def in_full(name: str, series: Series) -> str:
    """Every figure of one measure."""
    made = places({name: series})
    if "rates" not in made:
        every = [(label, _spread(values), _against_now(series, label)) for label, values in series.items()]
        return "\n\n".join([_table(("Figure", "Value", f"{NOW}, against it"), every), *made.values()])
    sides, counts = _sides_and_counts(series)
    rows = []
    for count in counts:
        for side in sides:
            rate, figures = f"{side} {count} rate", (f"{side} {count} {each}" for each in ("p50", "p99", "behind"))
            against = _against_now(series, rate, f"{NOW} {count} rate")
            rows.append((str(count), side, _spread(series[rate]), against, *(_middle(series[n]) for n in figures)))
    head = ("Connections", "Side", "A second", f"{NOW}, against it", "p50 ms", "p99 ms", "Consumer behind, ms")
    cpu = [f"CPU of {side}:\n{_cpu(series, side)}" for side in sides if f"{side} idle all" in series]
    return "\n\n".join(filter(None, [_table(head, rows), made["lone"], *cpu, made.get("targets")]))


def _against_now(series: Series, name: str, ours: str = NOW) -> str:
    return _spread(ratios(series[ours], series[name])) if ours in series and name != ours else ""


def drawn(series: Series) -> str:
    sides, counts = _sides_and_counts(series)

    def line(side: str, figure: str) -> dict[int, float]:
        return {count: median(series[f"{side} {count} {figure}"]) for count in counts}

    return chart({title: {side: line(side, figure) for side in sides} for figure, title in _PANELS.items()})


def write_docs(results: Results, machine: str, missing: list[str], docs: Path) -> None:
    """Every marked place is rewritten, so that no figure of an earlier run is left."""
    about = f"Measured on {machine}."
    if missing:
        about += f" Not measured: {', '.join(f'`{name}`' for name in missing)}."
    made, page = places(results) | {"machine": about}, docs / "performance.md"
    (docs / _CHART).unlink(missing_ok=True)
    if headline := _headline(results):
        (docs / _CHART).write_text(drawn(headline))
        made["chart"] = f"![Rate, p50 and p99 over the number of connections]({_CHART})"

    def filled(place: re.Match[str]) -> str:
        return f"<!-- {place[1]} -->\n{made.get(place[1], 'Not measured.')}\n<!-- end -->"

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", filled, page.read_text()))
