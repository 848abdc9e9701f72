"""The order of the tarball's sources, and its checksum.  The network is mocked."""

import contextlib
import hashlib
import io
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from forklib import upstream
from forklib.common import Failure

GOOD = b"the release"
PIN = upstream.Pin("18.1", hashlib.sha256(GOOD).hexdigest())


class Fetch(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.cached = self.folder / PIN.filename
        self.debian = {"forky": "18.2-1", "sid": "18.2-1"}
        self.web = mock.Mock(side_effect=OSError("not found"))
        for context in (
            mock.patch.dict(os.environ, ZHEAP_CACHE=str(self.folder), PG_TARBALL=""),
            mock.patch("urllib.request.urlopen", self.web),
            mock.patch("shutil.which", return_value="apt-get"),
            mock.patch.object(upstream, "run", self.apt),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            stack.enter_context(context)

    def apt(self, command, cwd=None, quiet=False):
        if "indextargets" in command:
            return "file:/mirror/debian/\n"
        sources = Path(command[command.index("-c") + 1]).with_name("sources.list").read_text()
        if "source" in command:
            (cwd / "postgresql-18_18.1.orig.tar.bz2").write_bytes(GOOD)
        return f"Version: {self.debian[sources.split()[-2]]}\n"

    def test_a_named_tarball_comes_first_and_must_be_right(self):
        self.cached.write_bytes(GOOD)
        named = self.folder / "named"
        os.environ["PG_TARBALL"] = str(named)
        self.assertRaisesRegex(Failure, "not a file", upstream.fetch, PIN)
        named.write_bytes(b"other")
        self.assertRaisesRegex(Failure, "SHA-256", upstream.fetch, PIN)
        named.write_bytes(GOOD)
        self.assertEqual(upstream.fetch(PIN), named)

    def test_the_cache_needs_no_download(self):
        self.cached.write_bytes(GOOD)
        self.assertEqual(upstream.fetch(PIN), self.cached)
        self.web.assert_not_called()

    def test_a_damaged_cache_is_refilled_from_any_suite(self):
        self.cached.write_bytes(b"half")
        self.debian["sid"] = "18.1-2"
        self.assertEqual(upstream.fetch(PIN).read_bytes(), GOOD)
        self.web.assert_not_called()

    def test_a_download_is_verified(self):
        self.web.side_effect = [io.BytesIO(b"other"), io.BytesIO(GOOD)]
        self.assertRaisesRegex(Failure, "SHA-256", upstream.fetch, PIN)
        self.assertEqual(list(self.folder.iterdir()), [])
        self.assertEqual(upstream.fetch(PIN).read_bytes(), GOOD)

    def test_a_vanished_release_is_explained(self):
        self.assertRaisesRegex(Failure, r"(?s)forky: has 18\.2-1.*PG_TARBALL=", upstream.fetch, PIN)
