"""Assembling follows the checkout, writes little, and loses no edits."""

import os
import shutil
import subprocess
import tarfile

from checkout import LINES, RELEASE, CheckoutCase


class Assemble(CheckoutCase):
    def test_follows_the_series_and_touches_nothing_else(self):
        self.add_patch("0001-one", "src/a.c", 5, "one")
        self.add_patch("0002-two", "src/b.c", 5, "two")
        self.make("assemble")
        os.utime(self.tree / "src/b.c", (1, 1))

        self.add_patch("0001-one", "src/a.c", 5, "changed")
        self.add_patch("0003-three", "src/a.c", 20, "added")
        self.make("assemble")
        self.assertEqual([self.line("src/a.c", n) for n in (5, 20)], ["changed", "added"])

        (self.root / "patches/0001-one.patch").unlink()
        self.make("assemble")
        self.assertEqual([self.line("src/a.c", n) for n in (5, 20)], ["line 5", "added"])
        self.assertEqual((self.tree / "src/b.c").stat().st_mtime, 1)

    def test_our_files_come_change_and_go(self):
        ours = self.root / "src/new/ours.c"
        self.write(ours, "first")
        self.make("assemble")
        ours.write_text("second")
        self.assertEqual((self.tree / "src/new/ours.c").read_text(), "second")
        ours.unlink()
        self.make("check-patches")
        self.make("assemble")
        self.assertFalse((self.tree / "src/new").exists())

    def test_keeps_edits_when_a_patch_changes_the_same_file(self):
        self.make("assemble")
        self.edit("src/a.c", 30, "mine")
        self.add_patch("0001-one", "src/a.c", 5, "one")
        self.make("assemble")
        self.assertEqual([self.line("src/a.c", n) for n in (5, 30)], ["one", "mine"])
        self.make("check-patches", fails_with="src/a.c")

    def test_overlap_changes_nothing_until_edits_are_set_aside(self):
        self.make("assemble")
        self.edit("src/a.c", 5, "mine")
        self.write(self.tree / "src/created.c", "created\n")
        self.add_patch("0001-one", "src/a.c", 5, "theirs")
        self.add_patch("0002-two", "src/b.c", 5, "two")
        self.make("assemble", fails_with="src/a.c")
        self.assertEqual([self.line(f, 5) for f in ("src/a.c", "src/b.c")], ["mine", "line 5"])

        self.make("set-aside")
        self.make("check-patches")
        (saved,) = (self.root / "stage").glob("edits-*.diff")
        subprocess.run(["patch", "-s", "-p1", "-i", saved], cwd=self.tree, check=True)
        self.assertEqual(self.line("src/a.c", 5), "mine")
        self.assertEqual(self.line("src/created.c", 1), "created")

    def test_a_patch_does_not_overwrite_a_file_created_in_the_tree(self):
        self.make("assemble")
        self.write(self.tree / "src/c.c", "mine\n")
        self.write(
            self.root / "patches/0001-add.patch",
            "Add\n\ndiff --git a/src/c.c b/src/c.c\nnew file mode 100644\n"
            "--- /dev/null\n+++ b/src/c.c\n@@ -0,0 +1 @@\n+theirs\n",
        )
        self.make("assemble", fails_with="src/c.c")
        self.assertEqual(self.line("src/c.c", 1), "mine")

    def test_a_link_replaced_by_an_edited_copy_is_kept(self):
        self.write(self.root / "src/ours.c", "old\n")
        self.make("assemble")
        (self.tree / "src/ours.c").unlink()
        self.write(self.tree / "src/ours.c", "new\n")
        for target in ("assemble", "check-patches", "patches"):
            self.make(target, fails_with="stage/postgresql/src/ours.c")
        self.assertEqual(self.line("src/ours.c", 1), "new")

    def test_a_tree_without_its_record_is_kept(self):
        self.make("assemble")
        self.edit("src/a.c", 5, "mine")
        shutil.rmtree(self.root / "stage/store.git")
        self.make("assemble", fails_with="no record")
        self.assertEqual(self.line("src/a.c", 5), "mine")

    def test_a_removed_tree_comes_back(self):
        self.make("assemble")
        shutil.rmtree(self.tree)
        self.make("assemble")
        self.assertEqual((self.tree / "src/a.c").read_text(), LINES)

    def test_clean_builds_spares_the_tree(self):
        self.make("assemble")
        self.edit("src/a.c", 5, "mine")
        (self.root / "stage/assert/meson-private").mkdir(parents=True)
        self.make("clean-builds")
        self.assertFalse((self.root / "stage/assert").exists())
        self.assertEqual(self.line("src/a.c", 5), "mine")

    def test_our_file_may_not_hide_one_of_the_release(self):
        self.write(self.root / "src/a.c", "copy")
        self.make("assemble", fails_with="src/a.c")

    def test_bad_patches_are_named(self):
        self.add_patch("0001-one", "src/a.c", 5, "one")
        self.add_patch("0002-two", "src/a.c", 5, "two")
        self.make("check-patches", fails_with="0002-two.patch does not apply")
        self.write(self.root / "patches/0002-two.patch", "Only words\n")
        self.make("assemble", fails_with='0002-two.patch has no "diff --git"')

    def test_a_new_release_keeps_patches_and_edits(self):
        self.add_patch("0001-one", "src/a.c", 5, "one")
        self.make("assemble")
        self.edit("src/a.c", 30, "mine")
        self.pin("1.1", {"configure": RELEASE["configure"], "src/a.c": "fix\n" + LINES})
        self.make("assemble")
        self.assertEqual([self.line("src/a.c", n) for n in (1, 6, 31)], ["fix", "one", "mine"])
        self.assertFalse((self.tree / "src/b.c").exists())

    def test_dist_holds_real_files_and_only_exported_edits(self):
        self.add_patch("0001-one", "src/a.c", 5, "one")
        for path in ("README.md", "CHANGELOG.md", "LICENSE", "src/ours.c"):
            self.write(self.root / path, "ours")
        self.make("dist")
        with tarfile.open(self.root / "zheap-1.0.tar.gz") as archive:
            self.assertTrue(all(member.isfile() for member in archive))
            self.assertIn(b"\none\n", archive.extractfile("zheap-1.0/src/a.c").read())
            self.assertEqual(archive.extractfile("zheap-1.0/src/ours.c").read(), b"ours")
            self.assertEqual(archive.getmember("zheap-1.0/configure").mode, 0o755)
        self.edit("src/a.c", 9, "mine")
        self.make("dist", fails_with="unexported")

    def test_deb_refuses_before_it_builds(self):
        self.make("deb", fails_with="dpkg-dev", PATH=str(self.scratch))
        if shutil.which("dpkg-shlibdeps"):
            self.make("assemble")
            self.edit("src/a.c", 9, "mine")
            self.make("deb", fails_with="unexported")
