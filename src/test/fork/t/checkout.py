"""A scratch checkout, pinned to a toy release of three files."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

from forklib.common import TOOLS

LINES = "".join(f"line {n}\n" for n in range(1, 41))
RELEASE = {"configure": "#!/bin/sh\n", "src/a.c": LINES, "src/b.c": LINES}


class CheckoutCase(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        self.root = self.scratch / "check out"
        self.tree = self.root / "stage/postgresql"
        self.tools = self.root / "src/tools/zheap"
        shutil.copytree(TOOLS, self.tools)
        (self.root / "patches").mkdir()
        self.pin("1.0", RELEASE)

    def pin(self, version, files):
        self.tarball = self.scratch / f"postgresql-{version}.tar.bz2"
        with tarfile.open(self.tarball, "w:bz2") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(f"postgresql-{version}/{path}")
                member.size = len(text)
                member.mode = 0o755 if text.startswith("#!") else 0o644
                archive.addfile(member, io.BytesIO(text.encode()))
        digest = hashlib.sha256(self.tarball.read_bytes()).hexdigest()
        (self.tools / "postgresql.pin").write_text(f"version = {version}\nsha256 = {digest}\n")

    def make(self, target, *, fails_with=None, **variables):
        """Run a target, check its outcome, and return what it printed."""
        env = {"PATH": os.environ["PATH"], "PG_TARBALL": str(self.tarball), **variables}
        command = [sys.executable, "-B", self.tools / "fork.py", target]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        self.assertNotIn("Traceback", done.stderr)
        self.assertEqual(done.returncode, 1 if fails_with else 0, done.stderr)
        if fails_with:
            self.assertIn(fails_with, done.stderr)
        return done.stdout

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def edit(self, path, number, text):
        """Replace a line of a file in the assembled tree."""
        lines = (self.tree / path).read_text().splitlines(keepends=True)
        lines[number - 1] = f"{text}\n"
        (self.tree / path).write_text("".join(lines))

    def line(self, path, number):
        return (self.tree / path).read_text().splitlines()[number - 1]

    def add_patch(self, name, path, number, text):
        """Write a patch that replaces one line of the toy release."""
        self.write(
            self.root / f"patches/{name}.patch",
            f"Subject of {name}\n\nReason.\n\n"
            f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n"
            f"@@ -{number - 1},3 +{number - 1},3 @@\n"
            f" line {number - 1}\n-line {number}\n+{text}\n line {number + 1}\n",
        )

    def patches(self):
        return {path.stem: path.read_text() for path in (self.root / "patches").iterdir()}

    def assert_reproducible(self):
        """The checkout alone gives the tree that we have now."""

        def contents():
            files = filter(Path.is_file, self.tree.rglob("*"))
            return {path: (path.read_bytes(), path.stat().st_mode & 0o100) for path in files}

        self.make("check-patches")
        before = contents()
        shutil.rmtree(self.root / "stage")
        self.make("assemble")
        self.assertEqual(contents(), before)
