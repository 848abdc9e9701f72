#!/usr/bin/env python3
"""Run the tests of the build's own tools, which are in t/, and print TAP."""

import sys
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools/zheap"))
sys.dont_write_bytecode = True


def cases(suite):
    for item in suite:
        yield from cases(item) if isinstance(item, unittest.TestSuite) else [item]


def main():
    tests = list(cases(unittest.defaultTestLoader.discover(str(HERE / "t"))))
    print(f"1..{len(tests)}")
    status = 0 if tests else 1
    for number, test in enumerate(tests, 1):
        result = unittest.TestResult()
        test.run(result)
        print(f"{'ok' if result.wasSuccessful() else 'not ok'} {number} - {test.id()}", flush=True)
        for _, trace in result.errors + result.failures:
            print("".join(f"# {line}\n" for line in trace.splitlines()), end="")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
