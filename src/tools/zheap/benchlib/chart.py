"""An SVG chart of curves over time."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from html import escape

from .results import Curve

WIDTH, LEFT, RIGHT = 760, 64, 170
TOP, PLOT, PANEL = 64, 190, 260

# There is no background: these have enough contrast with both white and black.
INK = "#7d8590"
STROKES = {
    "heap": 'stroke="#d9730d"',
    "zheap": 'stroke="#2f81f7"',
    "zheap with undo": 'stroke="#2f81f7" stroke-dasharray="7 4"',
    "undo alone": 'stroke="#2a9d76" stroke-dasharray="2 3"',
}


def median_curve(curves: Sequence[Curve]) -> Curve:
    """The median of several runs, point by point."""
    return [
        (statistics.median(x for x, _ in points), statistics.median(y for _, y in points))
        for points in zip(*curves, strict=False)
    ]


def ticks(highest: float) -> list[float]:
    """A few round numbers from zero, of which the last is at least the highest value."""
    highest = highest or 1
    power = 10.0 ** math.floor(math.log10(highest / 6))
    step = next(power * n for n in (1, 2, 5, 10) if highest / (power * n) <= 6)
    return [step * n for n in range(math.ceil(highest / step) + 1)]


def _text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-weight="{weight}"'
    return f"<text {place}>{escape(words)}</text>"


def _line(points: Curve, stroke: str, width: int = 2) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke-width="{width}" {stroke}/>'


def _panel(top: int, title: str, lines: Mapping[str, Curve], seconds: list[float]) -> list[str]:
    levels = ticks(max((y for curve in lines.values() for _, y in curve), default=0))
    right = WIDTH - RIGHT

    def across(second: float) -> float:
        return LEFT + (right - LEFT) * second / seconds[-1]

    def up(value: float) -> float:
        return top + PLOT * (1 - value / levels[-1])

    parts = [_text(LEFT, top - 12, title, weight="bold")]
    for level in levels:
        grid = f'stroke="{INK}" stroke-opacity="0.3"'
        parts.append(_line([(LEFT, up(level)), (right, up(level))], grid, width=1))
        parts.append(_text(LEFT - 8, up(level) + 4, f"{level:,g}", "end"))
    parts += [_text(across(x), top + PLOT + 18, f"{x:g} s", "middle") for x in seconds]
    for row, (name, curve) in enumerate(lines.items()):
        stroke = STROKES.get(name, f'stroke="{INK}"')
        parts.append(_line([(across(x), up(y)) for x, y in curve], stroke))
        key = top + 10 + 20 * row
        parts.append(_line([(right + 14, key), (right + 42, key)], stroke))
        parts.append(_text(right + 48, key + 4, name))
    return parts


def draw(title: str, curves: Mapping[str, Sequence[Curve]]) -> str:
    """Each curve's name is "panel: line"."""
    panels: dict[str, dict[str, Curve]] = {}
    for name, runs in curves.items():
        panel, _, line = name.rpartition(": ")
        panels.setdefault(panel, {})[line] = median_curve(runs)
    seconds = ticks(max((x for runs in curves.values() for c in runs for x, _ in c), default=0))

    height = TOP + PANEL * len(panels) - 36
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' height="{height}" role="img" font-family="sans-serif" font-size="13" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        _text(LEFT, 22, title, weight="bold"),
    ]
    for row, (panel, lines) in enumerate(panels.items()):
        parts += _panel(TOP + PANEL * row, panel, lines, seconds)
    return "\n".join([*parts, "</svg>\n"])
