"""What "make patches" writes gives the edited tree again."""

from checkout import CheckoutCase


class Export(CheckoutCase):
    def setUp(self):
        super().setUp()
        self.add_patch("0001-one", "src/a.c", 5, "one")
        self.add_patch("0005-two", "src/a.c", 20, "two")
        self.make("assemble")
        self.before = self.patches()

    def test_without_edits(self):
        self.make("patches", PATCH="idle")
        self.assertEqual(self.patches(), self.before)

    def test_without_a_name(self):
        self.edit("src/a.c", 30, "known file")
        self.edit("src/b.c", 30, "other file")
        self.assertIn("+known file", self.make("diff"))
        self.make("patches")
        patches = self.patches()
        self.assertEqual(patches["0001-one"], self.before["0001-one"])
        self.assertIn("+known file", patches["0005-two"])
        self.assertIn("+other file", patches["0006-change-b-c"])
        self.assert_reproducible()

    def test_to_an_earlier_patch_keeps_its_message_and_the_later_patch(self):
        self.edit("src/a.c", 30, "mine")
        self.make("patches", PATCH="one")
        patches = self.patches()
        self.assertRegex(patches["0001-one"], r"(?s)^Subject of 0001-one\n\nReason.\n\n.*\+mine")
        self.assertEqual(patches["0005-two"], self.before["0005-two"])
        self.assert_reproducible()

    def test_a_later_patch_gets_new_context(self):
        self.edit("src/a.c", 20, "two again")
        self.make("patches", PATCH="0005")
        self.edit("src/a.c", 22, "near")
        self.make("patches", PATCH="0003-between")
        self.assertIn("\n+near", self.patches()["0003-between"])
        self.assertIn("\n near", self.patches()["0005-two"])
        self.assert_reproducible()

    def test_edits_on_top_of_a_later_patch_are_refused(self):
        self.edit("src/a.c", 20, "mine")
        self.make("patches", PATCH="one", fails_with="Nothing was exported")
        self.assertEqual(self.patches(), self.before)
        self.assertEqual(self.line("src/a.c", 20), "mine")

    def test_some_files_only(self):
        self.edit("src/a.c", 30, "later")
        self.edit("src/b.c", 30, "now")
        self.make("patches", PATCH="b", FILES="stage/postgresql/src/b.c")
        self.assertNotIn("later", self.patches()["0006-b"])
        self.make("check-patches", fails_with="src/a.c")
        self.make("patches")
        self.assert_reproducible()

    def test_an_undone_patch_goes(self):
        self.edit("src/a.c", 20, "line 20")
        self.make("patches")
        self.assertEqual(list(self.patches()), ["0001-one"])
        self.assert_reproducible()

    def test_removal_mode_and_odd_bytes(self):
        (self.tree / "src/b.c").unlink()
        (self.tree / "src/a.c").chmod(0o755)
        (self.tree / "configure").write_bytes(b"trailing \r\n\xff no newline")
        self.make("patches", PATCH="odd")
        self.assert_reproducible()

    def test_a_new_file_moves_to_the_checkout(self):
        self.write(self.tree / "src/new/c.c", "new")
        self.make("check-patches", fails_with="src/new/c.c")
        self.make("patches")
        self.assertEqual((self.root / "src/new/c.c").read_text(), "new")
        self.assertEqual(self.patches(), self.before)
        self.assert_reproducible()

    def test_bad_input_writes_nothing(self):
        self.edit("src/b.c", 30, "mine")
        self.make("patches", PATCH="two words", fails_with="cannot name a patch")
        self.make("patches", PATCH="0009", fails_with="no patch 0009")
        self.make("patches", PATCH="0005-other", fails_with="has the number 0005")
        self.make("patches", FILES="src/a.c", fails_with="no unexported edits")
        self.write(self.tree / "notes.txt", "notes")
        self.make("patches", fails_with="notes.txt")
        self.assertEqual(self.patches(), self.before)
        self.assertEqual(self.line("src/b.c", 30), "mine")
