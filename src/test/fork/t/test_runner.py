"""No way of failing is counted as a pass."""

import contextlib
import io
import os
import tempfile
import unittest
from pathlib import Path

from forklib import runner, suites
from forklib.common import Failure
from forklib.workspace import Account


class Judge(unittest.TestCase):
    def counts(self, output, status=0, speaks_tap=True):
        tally = runner.judge(output, status, speaks_tap)
        return tally.passed, len(tally.failures), tally.skipped

    def test_points(self):
        output = "ok 1\nnot ok 2\nok 3 # skip why\nnot ok 4 # TODO\n    not ok 1 - inner\n1..4\n"
        self.assertEqual(self.counts(output, status=1), (1, 1, 2))
        self.assertEqual(self.counts("1..0 # SKIP all\n"), (0, 0, 1))

    def test_early_ends(self):
        self.assertEqual(self.counts("1..1\nok 1\n", status=-9), (1, 1, 0))
        self.assertEqual(self.counts("1..2\nok 1\n"), (1, 1, 0))
        self.assertEqual(self.counts("ok 1\n"), (1, 1, 0))
        self.assertEqual(self.counts("Bail out! no server\n"), (0, 1, 0))

    def test_plain_programs(self):
        self.assertEqual(self.counts("okay\n", speaks_tap=False), (1, 0, 0))
        self.assertEqual(self.counts("", status=1, speaks_tap=False), (0, 1, 0))


class Run(unittest.TestCase):
    def test_timeouts_and_missing_programs_fail(self):
        tests = [
            suites.Test("fine", "s", ["sh", "-c", 'test "$(id -u)" != 0 && touch here']),
            suites.Test("slow", "s", ["sleep", "60"], timeout=1),
            suites.Test("absent", "s", ["./absent"]),
        ]
        printed = io.StringIO()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(printed):
            os.chmod(folder, 0o755)
            status = runner.run_all(Account(), Path(folder), tests, {"PATH": os.defpath}).report()
        self.assertEqual(status, 1)
        self.assertIn("slow: timed out", printed.getvalue())
        self.assertEqual(printed.getvalue().splitlines()[-1], "1 passed, 2 failed")


class Choose(unittest.TestCase):
    def names(self, *patterns):
        tests = [
            suites.Test("regress/regress", "regress", []),
            suites.Test("cube/regress", "cube", [], by_default=False),
            suites.Test("zheap/001_basic", "zheap", []),
        ]
        return [test.name for test in suites.choose(tests, list(patterns))]

    def test_selection(self):
        self.assertEqual(self.names(), ["regress/regress", "zheap/001_basic"])
        self.assertEqual(self.names("regress"), ["regress/regress"])
        self.assertEqual(self.names("cube", "001*"), ["cube/regress", "zheap/001_basic"])

    def test_a_misspelt_name_is_an_error(self):
        self.assertRaisesRegex(Failure, '"zhep"', self.names, "regress", "zhep")
