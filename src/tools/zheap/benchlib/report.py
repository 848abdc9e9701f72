"""The report's files.  Its Markdown is aligned, to be read in a terminal too."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import chart
from .results import Figure, Result, Spread, spread, to_json

LEGEND = """\
Values are medians.  A ratio is the second side's value over the first's in the same
pair, as median (least to greatest).  The control is each run of the first side over the
one before it: a ratio within the control's range may be noise.
"""
QUICK = "quick run, so the figures mean little"


def number(value: float) -> str:
    """At least three significant digits, and no exponent."""
    if value == 0:
        return "0"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def _with_range(found: Spread | None) -> str:
    if not found:
        return ""
    median, low, high = (f"{value:.3f}" for value in (found.median, found.low, found.high))
    return median if low == high else f"{median} ({low} to {high})"


def _median(values: Sequence[float]) -> str:
    found = spread(values)
    return number(found.median) if found else ""


def _label(label: str, figure: Figure) -> str:
    return f"{label}, {figure.unit}" if figure.unit else label


def _verdict(figure: Figure, sides: Sequence[str]) -> list[str]:
    if not (target := figure.target):
        return ["", ""]
    what = "ratio" if target.of_ratio else sides[1]
    little = f", or {sides[1]} ≤ {target.little:,.0f}" if target.little else ""
    return [f"{what} {target.comparison} {target.bound:g}{little}", "yes" if figure.met() else "NO"]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leave out the columns that are empty."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in zip(*columns, strict=True)
    ]
    lines.insert(1, "|" + "|".join("-" * (width + 2) for width in widths) + "|")
    return "\n".join(lines) + "\n"


def section(name: str, result: Result) -> str:
    """Every figure of a workload."""
    text = f"## {name}: {result.title}\n\n"
    text += f"{result.started}; {result.seconds:.0f} s; pairs: {result.pairs}"
    text += f"; {QUICK}\n\n" if result.quick else "\n\n"
    if result.error:
        return f"{text}FAILED:\n\n```\n{result.error}\n```\n"
    rows = [
        [
            _label(label, figure),
            *map(_median, (figure.baseline, figure.subject)),
            *map(_with_range, (figure.ratio(), figure.control())),
            *_verdict(figure, result.sides),
        ]
        for label, figure in result.figures.items()
    ]
    return text + _table(["Figure", *result.sides, "Ratio", "Control", "Target", "Met"], rows)


def targets(results: Mapping[str, Result]) -> str:
    """The figures that have a target, and the workloads that failed."""
    rows = []
    for name, result in results.items():
        shown = f"{name} (quick)" if result.quick else name
        if result.error:
            rows.append([shown, "FAILED to run", "", "", "", "NO"])
        for label, figure in result.figures.items():
            if figure.target:
                control = figure.control() if figure.target.of_ratio else None
                label = label if figure.target.of_ratio else _label(label, figure)
                found = map(_with_range, (figure.judged(), control))
                rows.append([shown, label, *found, *_verdict(figure, result.sides)])
    if not rows:
        return ""
    table = _table(["Workload", "Figure", "Measured", "Control", "Target", "Met"], rows)
    return f"## Targets\n\n{table}\n{sum(row[-1] == 'yes' for row in rows)} of {len(rows)} met.\n"


def _replace(path: Path, text: str) -> None:
    """An interrupted run must not leave half a file."""
    draft = path.with_suffix(".new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def write(outdir: Path, results: Mapping[str, Result]) -> None:
    _replace(outdir / "results.json", to_json(results))
    machines = sorted({result.machine for result in results.values()})
    parts = ["# zheap beside heap\n", "".join(f"- {m}\n" for m in machines), LEGEND]
    parts.append(targets(results))
    for name, result in results.items():
        parts.append(section(name, result))
        if result.curves:
            _replace(outdir / f"{name}.svg", chart.draw(result.title, result.curves))
            parts.append(f"![TPS and size over time]({name}.svg)\n")
        elif result.bars:
            _replace(outdir / f"{name}.svg", chart.draw_bars(result.title, result.bars))
            parts.append(f"![Each query's time]({name}.svg)\n")
        else:
            (outdir / f"{name}.svg").unlink(missing_ok=True)
    _replace(outdir / "report.md", "\n".join(filter(None, parts)))
