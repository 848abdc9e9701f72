"""Results in the Test Anything Protocol."""


class Report:
    """Prints test results as they come, and the plan at the end."""

    def __init__(self) -> None:
        self.count = 0
        self.failed = 0

    def result(self, ok: bool, name: str, detail: str = "") -> None:
        """Report one test."""
        self.count += 1
        self.failed += not ok
        print(f"{'ok' if ok else 'not ok'} {self.count} - {name}", flush=True)
        self.note(detail)

    def note(self, text: str) -> None:
        """Print a comment."""
        for line in text.splitlines():
            print(f"# {line}", flush=True)

    def finish(self) -> int:
        """Print the plan and return the exit status."""
        print(f"1..{self.count}")
        if self.failed:
            self.note(f"{self.failed} of {self.count} tests failed")
        return 1 if self.failed or not self.count else 0
