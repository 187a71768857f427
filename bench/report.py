"""Results as Markdown and an SVG chart: in full for the terminal, and in short for docs/performance.md."""

import re
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from statistics import median

from bench.headline.up import PARTS
from bench.kills import CLIENTS
from bench.rig import Series
from bench.targets import KILL_CASES, NOISE_BOUND, NOISE_CASES, WITHOUT_TARGET, Results, Target, measured
from bench.versions import NOW

_WIDTH, _LABELS, _ROW, _PER_UNIT, _LONGEST = 800, 310, 26, 160, 2.5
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


def _cells(target: Target, results: Results) -> list[str]:
    series = results[target.measure]
    against = [_spread(series[target.against], target.unit), _spread(target.values(results))] if target.against else []
    return [target.label, f"`{target.measure}`", _spread(series[target.ours], target.unit), *(against or ["", ""])]


def _short_cells(target: Target, results: Results) -> list[str]:
    label, ours = f"`{target.measure}`: {target.label}", results[target.measure][target.ours]
    if target.against:
        return [label, _middle(ours, target.unit), _spread(target.values(results))]
    return [label, _spread(ours, target.unit), ""]


def _bound(target: Target) -> str:
    return f"{'≥' if target.at_least else '≤'} {target.bound:g}"


def _sizing(results: Results, shown: Callable[[list[float]], str] = _spread) -> str:
    costs = {
        f"{part.capitalize()}, {route}": results["http"][f"{name} {part}"]
        for name, route in (("bulk", "in bulk"), ("somgate", "singly"))
        for part in ("workers", "ingresses", "broker")
    }
    costs["Each worker, following the others"] = [1e6 / rate for rate in results["drain"]["rebuild"]]
    rows = ((part, shown(cost), _number(median(cost) * _SIZED_FOR / 1e6 / _USE)) for part, cost in costs.items())
    return _table(("Part", "µs per message", f"Cores, at {_USE:.0%} use"), rows)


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
        ratios = [a / b for a, b in zip(series[case], series[f"{case} quiet"], strict=True)]
        rows.append((label, _middle(series[case], " ms"), _spread(ratios), _at_most(NOISE_BOUND, ratios)))
    table = _table(("Beside", "Publish to poll p50", "Against quiet", "Target"), rows)
    return (
        f"{table}\n\nThe slowest message took {_middle(series['longest'], ' ms')}. At their peaks, the delivery process"
        f" took {_middle(series['MB'], ' MB')} and the ingress {_middle(series['ingress MB'], ' MB')}."
    )


def connections(series: Series) -> str:
    """Every figure of every side, and today's rate as a multiple of each other side's."""
    turns = [name.split()[:2] for name in series if name.endswith(" rate")]
    rows = []
    for side, count in sorted(turns, key=lambda turn: int(turn[1])):
        rates, ours = series[f"{side} {count} rate"], series[f"{NOW} {count} rate"]
        ratio = "" if side == NOW else _spread(_ratios(ours, rates))
        figures = (_middle(series[f"{side} {count} {name}"]) for name in ("p50", "p99", "behind", *PARTS, "all"))
        rows.append((count, side, _spread(rates), ratio, *figures))
    head = ("Connections", "Side", "A second", "Now, against it", "p50 ms", "p99 ms", "Consumer behind, ms")
    lone = []
    for side in dict(turns):
        alone, delivered = series[f"{side} lone"], series[f"{side} to consumer"]
        lone.append((side, _spread(alone), _spread(delivered), _spread(_ratios(delivered, alone))))
    lone_table = _table(("Side", "Lone publish, ms", "To a waiting consumer, ms", "Ratio"), lone)
    return _table((*head, *(f"{part} CPU ms" for part in (*PARTS, "all"))), rows) + f"\n\n{lone_table}"


def _ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def _own_tables(results: Results) -> dict[str, str]:
    return {name: make(results[name]) for name, make in (("kills", _kills), ("fairness", _fairness)) if name in results}


def tables(results: Results) -> dict[str, str]:
    """Every figure, by the name of its table."""
    made = _own_tables(results)
    if rows := [
        (*_cells(target, results), _bound(target), "met" if target.margin(results) >= 1 else "**missed**")
        for target in measured(results)
    ]:
        made["targets"] = _table(("Measure", "Name", "somgate", "Against", "Ratio", "Target", ""), rows)
    if others := [_cells(figure, results) for figure in measured(results, WITHOUT_TARGET)]:
        made["others"] = _table(("Measure", "Name", "somgate", "Against", "Ratio"), others)
    if {"http", "drain"} <= results.keys():
        made["sizing"] = _sizing(results)
    if scaling := results.get("scaling"):
        parts = ("workers", "ingresses", "broker", "load tool")
        head = ("Workers and ingresses", "Messages a second", *(f"µs in the {part}" for part in parts))
        made["scaling"] = _table(
            head, ([f"{n} of each", *(_spread(scaling[f"{n} {part}"]) for part in ("rate", *parts))] for n in (1, 2, 4))
        )
    if overload := results.get("overload"):
        head = ("Phase", "Offered a second", "Peak MB", "202s", "503s", "503 p50 ms", "503 p99 ms", "Unanswered")
        made["overload"] = _table(head, ([phase, *(f"{value:,g}" for value in row)] for phase, row in overload.items()))
    for name, head_ in (("fetching", ("Client", "µs per record")), ("index", ("Query", "ms"))):
        if name in results:
            made[name] = _table(head_, ((label, _spread(values)) for label, values in results[name].items()))
    if "state" in results:
        peaks = ((label, values) for label, values in results["state"].items() if label.endswith(" MB restoring"))
        made["restoring"] = _table(
            ("Stored", "Peak MB while rebuilding"),
            ((label.removesuffix(" MB restoring"), _spread(mb)) for label, mb in peaks),
        )
    return made


def summaries(results: Results) -> dict[str, str]:
    """The main figures, by the name of their place in docs/performance.md."""
    made = _own_tables(results)
    if rows := [
        (*_short_cells(target, results), _bound(target) + ("" if target.margin(results) >= 1 else ", missed"))
        for target in measured(results)
    ]:
        made["targets"] = _table(("Measure", "somgate", "Ratio", "Target"), rows)
    if others := [_short_cells(figure, results) for figure in measured(results, WITHOUT_TARGET)]:
        made["others"] = _table(("Measure", "somgate", "Ratio"), others)
    if {"http", "drain"} <= results.keys():
        made["sizing"] = _sizing(results, _middle)
    if scaling := results.get("scaling"):
        one, two, four = (_middle(scaling[f"{n} rate"]) for n in (1, 2, 4))
        made["scaling"] = (
            f"With 1, 2 and 4 workers and ingresses, `scaling` gives {one}, {two} and {four} messages a second."
        )
    if overload := results.get("overload"):
        usual, *beyond = overload.values()
        peak, p99 = (max(row[column] for row in beyond) for column in (1, 5))
        made["overload"] = (
            f"In `overload`, an ingress takes {usual[1]:g} MB at capacity, and {peak:g} MB at ten times that load."
            f" Its 503s then have a p99 of {p99:g} ms."
        )
    if fetching := results.get("fetching"):
        *first, last = (f"{_middle(values, ' µs')} with {client}" for client, values in fetching.items())
        made["fetching"] = f"In `fetching`, a record costs the judging thread {', '.join(first)} and {last}."
    if index := results.get("index"):
        times = [median(values) for values in index.values()]
        span = f"{_number(min(times))} to {_number(max(times))} ms"
        made["index"] = f"In `index`, the portal's queries on a million records take {span}."
    return made


def chart(results: Results) -> str:
    targets = list(measured(results))
    height, mark = _ROW * len(targets) + 64, _LABELS + _PER_UNIT
    shapes = [
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        '<text x="12" y="22" font-weight="600">Each result as a multiple of its target. Longer is better.</text>',
    ]
    for row, target in enumerate(targets):
        y, margin = 40 + row * _ROW, target.margin(results)
        length, colour = min(margin, _LONGEST) * _PER_UNIT, "#1b7f5c" if margin >= 1 else "#c2570c"
        shapes += [
            f'<text x="{_LABELS - 10}" y="{y + 14}" text-anchor="end">{escape(target.label)}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.0f}" height="18" rx="2" fill="{colour}"/>',
            f'<text x="{max(_LABELS + length, mark) + 6:.0f}" y="{y + 14}">{margin:.2f}</text>',
        ]
    shapes += [
        f'<path d="M{mark} 34V{height - 26}" stroke="#111" stroke-dasharray="4 3"/>',
        f'<text x="{mark}" y="{height - 10}" text-anchor="middle">target</text>',
    ]
    size = f'width="{_WIDTH}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


def write_docs(results: Results, machine: str, missing: list[str], docs: Path) -> None:
    """Every marked place is rewritten, so that no figure of an earlier run is left."""
    about = f"Measured on {machine}."
    if missing:
        about += f" Not measured: {', '.join(f'`{name}`' for name in missing)}."
    made, page = summaries(results) | {"machine": about}, docs / "performance.md"

    def filled(place: re.Match[str]) -> str:
        return f"<!-- {place[1]} -->\n{made.get(place[1], 'Not measured.')}\n<!-- end -->"

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", filled, page.read_text()))
    (docs / "images" / "performance.svg").write_text(chart(results))
