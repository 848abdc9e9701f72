"""The benchmarks' statistics, report and chart."""

import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from benchlib import chart, report, results
from benchlib.results import Figure, Result, Spread, Target
from forklib.common import Failure


def result(**fields):
    return Result("A title", ("heap", "zheap"), 3, **fields)


class Statistics(unittest.TestCase):
    def test_ratios_are_taken_within_pairs(self):
        figure = Figure("s", baseline=[1, 2, 8], subject=[3, 1, 8])
        self.assertEqual(figure.ratio(), Spread(1, 0.5, 3))
        self.assertEqual(figure.control(), Spread(3, 2, 4))

    def test_a_target_bounds_the_ratio_or_the_value(self):
        for target, met in (
            (None, None),
            (Target("≤", 0.5), True),
            (Target("<", 0.5), False),
            (Target("≥", 0.6), False),
            (Target("≥", 0.6, of_ratio=False), True),
        ):
            self.assertIs(Figure("", target, [4], [2]).met(), met, target)

    def test_a_target_without_a_ratio_is_missed(self):
        self.assertIs(Figure("", Target("≤", 1), [0], [0]).met(), False)
        self.assertIs(Figure("", Target("≤", 1), [], [1]).met(), False)

    def test_percentiles(self):
        values = range(100, 0, -1)
        found = [results.percentile(values, percent) for percent in (0, 50, 99, 99.9)]
        self.assertEqual(found, [1, 50, 99, 100])


class Output(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def test_numbers(self):
        found = [report.number(value) for value in (0, 0.012345, -1.5, 12345.6)]
        self.assertEqual(found, ["0", "0.0123", "-1.50", "12,346"])

    def test_a_failed_workload_counts_as_a_miss(self):
        good = result(figures={"Time": Figure("s", Target("≤", 1), [2], [1])})
        text = report.targets({"good": good, "bad": result(error="wrong sum")})
        self.assertRegex(text, r"good +\| Time +\| 0.500 +\| ratio ≤ 1 +\| yes")
        self.assertRegex(text, r"bad +\| FAILED.*NO")
        self.assertIn("1 of 2 met", text)

    def test_saved_results_give_the_same_files(self):
        figures = {"TPS": Figure("", Target("≥", 3), [1, 2], [4, 5])}
        curves = {"a < b: heap": [[(1, 0), (2, 0)]], "MB: zheap": [[(1, 2), (2, 3)]]}
        report.write(self.folder, {"held": result(figures=figures, curves=curves)})
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        report.write(self.folder, results.load(self.folder / "results.json"))
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)
        self.assertIn("a < b", ElementTree.parse(self.folder / "held.svg").getroot().itertext())

    def test_other_json_is_refused(self):
        path = self.folder / "results.json"
        for text in ("", "[]", '{"held": {}}'):
            path.write_text(text)
            self.assertRaises(Failure, results.load, path)

    def test_the_axis_covers_the_curve(self):
        for highest in (0, 0.03, 1, 60, 61, 8123):
            ticks = chart.ticks(highest)
            self.assertTrue(ticks[-1] >= highest and 3 <= len(ticks) <= 7, (highest, ticks))

    def test_the_chart_shows_the_median_run(self):
        runs = [[(1, 5), (2, 1)], [(1, 6), (2, 9), (3, 0)], [(1, 70), (2, 2)]]
        self.assertEqual(chart.median_curve(runs), [(1, 6), (2, 2)])
