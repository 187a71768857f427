"""Rate and latency over connections, as an SVG with logarithmic axes."""

import math
from collections.abc import Iterator, Mapping
from html import escape

Lines = Mapping[str, Mapping[int, float]]  # each side's value at each number of connections

_COLOURS = ("#0b6e4f", "#7a7a7a", "#2563c9", "#c2570c")
_PANEL, _LEFT, _PLOT_WIDTH = 300, 56, 224
_TOP, _PLOT_HEIGHT, _HEIGHT = 40, 230, 350


def chart(panels: Mapping[str, Lines]) -> str:
    """The panels have the same sides. The first side is drawn boldest."""
    width, sides = _PANEL * len(panels), list(next(iter(panels.values())))
    shapes = [f'<rect width="{width}" height="{_HEIGHT}" fill="#fff"/>']
    for place, (title, lines) in enumerate(panels.items()):
        shapes += [f'<g transform="translate({place * _PANEL + _LEFT} {_TOP})">', *_panel(title, lines), "</g>"]
    for place, side in enumerate(sides):
        x, y = _LEFT + place * 150, _HEIGHT - 16
        shapes.append(f'<path d="M{x} {y - 4}h24" {_stroke(place)}/><text x="{x + 32}" y="{y}">{escape(side)}</text>')
    size = f'width="{width}" height="{_HEIGHT}" viewBox="0 0 {width} {_HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


def _stroke(place: int) -> str:
    return f'fill="none" stroke="{_COLOURS[place % len(_COLOURS)]}" stroke-width="{1.5 if place else 3}"'


def _panel(title: str, lines: Lines) -> Iterator[str]:
    counts = sorted({count for line in lines.values() for count in line})
    powers = [math.log10(value) for line in lines.values() for value in line.values()]
    lowest, highest = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(count: int) -> float:
        return round(_PLOT_WIDTH * math.log(count / counts[0]) / (math.log(counts[-1] / counts[0]) or 1), 1)

    def y(value: float) -> float:
        return round(_PLOT_HEIGHT * (highest - math.log10(value)) / (highest - lowest), 1)

    yield f'<text y="-18" font-weight="600">{escape(title)}</text>'
    for value in (10.0**power for power in range(lowest, highest + 1)):
        yield f'<path d="M0 {y(value)}H{_PLOT_WIDTH}" stroke="#ddd"/>'
        yield f'<text x="-8" y="{y(value) + 4}" text-anchor="end" font-size="11">{value:,g}</text>'
    for count in counts:
        yield f'<text x="{x(count)}" y="{_PLOT_HEIGHT + 18}" text-anchor="middle" font-size="11">{count}</text>'
    yield f'<text x="{_PLOT_WIDTH / 2}" y="{_PLOT_HEIGHT + 36}" text-anchor="middle">Connections</text>'
    for place, line in reversed(list(enumerate(lines.values()))):
        points = [(x(count), y(value)) for count, value in sorted(line.items())]
        yield f'<polyline points="{" ".join(f"{left},{top}" for left, top in points)}" {_stroke(place)}/>'
        for left, top in points:
            yield f'<circle cx="{left}" cy="{top}" r="3" fill="{_COLOURS[place % len(_COLOURS)]}"/>'
