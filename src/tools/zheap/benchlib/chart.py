"""SVG charts of curves over time, and of bars."""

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
BARS = {"heap": 'stroke="#d9730d"', "zedstore": 'stroke="#2f81f7"', "DuckDB": 'stroke="#2a9d76"'}
BAR, BAR_ROW = 7, 30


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


def _document(title: str, height: int, parts: list[str]) -> str:
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' height="{height}" role="img" font-family="sans-serif" font-size="13" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        _text(LEFT, 22, title, weight="bold"),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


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

    parts = []
    for row, (panel, lines) in enumerate(panels.items()):
        parts += _panel(TOP + PANEL * row, panel, lines, seconds)
    return _document(title, TOP + PANEL * len(panels) - 36, parts)


def draw_bars(title: str, bars: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """A row for each query, with each engine's median milliseconds as a part of the slowest's."""
    parts = []
    for column, (engine, stroke) in enumerate(BARS.items()):
        left = LEFT + 130 * column
        parts += [_line([(left, 42), (left + 28, 42)], stroke, BAR), _text(left + 34, 46, engine)]
    parts.append(_text(WIDTH - 8, 46, "ms, in that order", "end"))
    for row, (label, samples) in enumerate(bars.items()):
        top = TOP + BAR_ROW * row
        times = [statistics.median(samples[engine]) for engine in BARS]
        parts.append(_text(LEFT - 8, top + BAR + 5, label, "end"))
        for n, (time, stroke) in enumerate(zip(times, BARS.values(), strict=True)):
            right = LEFT + (WIDTH - RIGHT - LEFT) * time / max(times)
            y = top + (BAR + 1) * n
            parts.append(_line([(LEFT, y), (right, y)], stroke, BAR))
            parts.append(_text(WIDTH - 8 - 52 * (2 - n), top + BAR + 5, f"{time:,.0f}", "end"))
    return _document(title, TOP + BAR_ROW * len(bars), parts)
