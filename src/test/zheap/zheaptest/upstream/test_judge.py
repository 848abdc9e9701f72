"""Tests of what the comparison lets pass, and above all of what it does not."""

import tempfile
import unittest
from pathlib import Path

from .differences import NotAcceptable, write_accepted
from .judge import Verdict, judge
from .suites import Suite

SPEC = "session s\nstep look { %s }\n"


def table(*rows: str) -> str:
    """Return a result as psql prints it."""
    return "\n".join([" n ", "---", *(f" {row}" for row in rows), f"({len(rows)} rows)", "", ""])


class JudgeTest(unittest.TestCase):
    """Each test makes up a suite of one test, "t"."""

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name)
        self.accepted = self.root / "accepted" / "t.diff"
        for name in ("sql", "specs", "expected"):
            (self.root / name).mkdir()

    def verdict(self, script: str, expected: str, actual: str, spec: bool = False) -> Verdict:
        suite = Suite("made-up", spec, self.root, "none", ["t"])
        suite.script("t").write_text(SPEC % script if spec else script + "\n")
        echo = f"step look: {script}\n" if spec else script + "\n"
        (self.root / "expected" / "t.out").write_text(echo + expected)
        (self.root / "t.out").write_text(echo + actual)
        return judge(suite, "t", self.root / "t.out", self.accepted.parent)

    def test_order_is_free(self) -> None:
        for script in (
            "SELECT n FROM t;",
            "SELECT n, rank() OVER (ORDER BY n) FROM t; -- ORDER BY",
            "SELECT 'ORDER BY', $x$ order by ; $x$\n  FROM t;",
            "UPDATE t SET n = 1 RETURNING n;",
            "(SELECT n FROM t ORDER BY n) UNION ALL (SELECT n FROM t);",
            "DECLARE c CURSOR FOR SELECT n FROM t;\nFETCH ALL FROM c;",
            "PREPARE p (int) AS SELECT n FROM t;\nEXECUTE p (1);",
        ):
            with self.subTest(script):
                self.assertTrue(self.verdict(script, table("1", "2"), table("2", "1")).ok)
                self.assertFalse(self.verdict(script, table("1", "2"), table("3", "1")).ok)

    def test_order_is_fixed(self) -> None:
        for script in (
            "SELECT n FROM t order\n  by n;",
            "(SELECT n FROM t ORDER BY n);",
            "SELECT n FROM t UNION SELECT 1 ORDER BY 1 \\g",
            "SELECT n FROM t ORDER BY n; DELETE FROM t;",
            "EXPLAIN SELECT n FROM t;",
            "SELECT n FROM (SELECT * FROM pg_logical_slot_get_changes('s', NULL, NULL)) c;",
            "\\d t",
            "DECLARE c CURSOR FOR SELECT n FROM t ORDER BY n;\nFETCH ALL FROM c;",
            "FETCH ALL FROM unknown;",
            "PREPARE p AS SELECT n FROM t ORDER BY n;\nEXECUTE p;",
        ):
            with self.subTest(script):
                self.assertFalse(self.verdict(script, table("1", "2"), table("2", "1")).ok)

    def test_comment_rule_starts_no_table(self) -> None:
        first, second = "SELECT n FROM t;\n", "--\nSELECT n FROM u;\n"
        suite = Suite("made-up", False, self.root, "none", ["t"])
        suite.script("t").write_text(first + second)
        for name, rows in (("expected/t.out", "12"), ("t.out", "21")):
            (self.root / name).write_text(first + "ERROR:  no\n" + second + table(*rows))
        self.assertTrue(judge(suite, "t", self.root / "t.out", None).ok)

    def test_rows_of_several_lines(self) -> None:
        def result(*lines: str) -> str:
            return table(*lines).replace("(4 rows)", "(2 rows)")

        expected = result("a+", "b", "c+", "d")
        self.assertTrue(self.verdict("TABLE t;", expected, result("c+", "d", "a+", "b")).ok)
        self.assertFalse(self.verdict("TABLE t;", expected, result("a+", "d", "c+", "b")).ok)

    def test_copy(self) -> None:
        self.assertTrue(self.verdict("COPY t TO stdout;", "1\n2\n", "2\n1\n").ok)
        ordered = "COPY (SELECT n FROM t ORDER BY n) TO stdout;"
        self.assertFalse(self.verdict(ordered, "1\n2\n", "2\n1\n").ok)

    def test_isolation(self) -> None:
        results = table("1", "2"), table("2", "1")
        self.assertTrue(self.verdict("TABLE t;", *results, spec=True).ok)
        self.assertFalse(self.verdict("TABLE t ORDER BY n;", *results, spec=True).ok)
        self.assertFalse(self.verdict("COMMIT;", *results, spec=True).ok)

    def test_alternative_expected_file(self) -> None:
        (self.root / "expected" / "t_1.out").write_text("TABLE t;\n" + table("3", "4"))
        self.assertTrue(self.verdict("TABLE t;", table("1", "2"), table("4", "3")).ok)

    def test_accepted_difference(self) -> None:
        script, expected, actual = "TABLE t;", table("1", "2"), table("1", "3")
        write_accepted(self.accepted, "why", self.verdict(script, expected, actual).hunks)
        self.assertTrue(self.verdict(script, expected, actual).ok)
        self.assertTrue(self.verdict(script, expected, table("1", "4")).unexplained)
        self.assertTrue(self.verdict(script, expected, expected).stale)

    def test_unacceptable_difference(self) -> None:
        for reason, actual in (("why", "ERROR:  no\n"), ("", table("1", "3"))):
            hunks = self.verdict("TABLE t;", table("1", "2"), actual).hunks
            with self.assertRaises(NotAcceptable):
                write_accepted(self.accepted, reason, hunks)
