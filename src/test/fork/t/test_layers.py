"""The check of the engine's layers."""

import unittest

from forklib.layers import find_violations

ACCESS = "src/backend/access/"
PAGE = ACCESS + "zheap/page/zheap_page.c"
SWEEP = ACCESS + "zheap/page/zheap_sweep.c"
WALK = ACCESS + "zheap/version/zheap_walk.c"
PAGE_HEADER = "src/include/access/zheap_page.h"
OUTSIDE = ACCESS + "other/other.c"


def function(name, body="", kind="void"):
    return f"{kind}\n{name}(void)\n{{\n\t{body}\n}}\n"


SOUND = {
    PAGE: function("init") + function("zheap_undo"),
    SWEEP: function("sweep", "init();"),
    WALK: '#include "access/zheap_page.h"\nint\t\t\tlimit = 1;\n' + function("walk", "sweep();"),
    PAGE_HEADER: "extern void init(void);\n",
    "src/include/access/zheap_version.h": "",
    "src/include/access/zheap_engine.h": "/* not init() */\nextern void sweep(void);\n",
}


class Layers(unittest.TestCase):
    def check(self, path, addition, *expected):
        problems = find_violations({**SOUND, path: SOUND.get(path, "") + addition})
        self.assertEqual(len(problems), len(expected), problems)
        for problem, pattern in zip(problems, expected, strict=True):
            self.assertRegex(problem, pattern)

    def test_comments_strings_and_static_names_are_no_use(self):
        self.check(PAGE, function("other", '/* walk() */ elog(LOG, "walk()");'))
        self.check(WALK, function("page", kind="static void"))

    def test_upward(self):
        self.check(SWEEP, function("up", "walk();"), "uses walk, from the higher", "circle")
        self.check(SWEEP, function("up", "limit++;"), "uses limit, from the higher", "circle")
        self.check(PAGE, '#include "access/zheap_version.h"\n', "uses zheap_version.h")
        self.check(PAGE_HEADER, function("up", "walk();", "static inline void"), "uses walk")

    def test_circle_within_a_layer(self):
        self.check(PAGE, function("back", "sweep();"), "circle.*zheap_sweep.c")

    def test_circle_through_an_inline_function(self):
        sources = {**SOUND, PAGE_HEADER: function("quick", "sweep();", "static inline void")}
        self.assertEqual(find_violations(sources), [])
        sources[PAGE] += function("back", "quick();")
        self.assertRegex(find_violations(sources)[0], "circle")

    def test_only_the_table_of_clients_names_one(self):
        self.check(ACCESS + "undo/rollback/undo_clients.c", function("get", "zheap_undo;"))
        self.check(ACCESS + "undo/rollback/undo_clients.c", function("get", "init;"), "uses init")
        self.check(ACCESS + "undo/undo_worker.c", function("get", "zheap_undo;"), "zheap_undo")

    def test_unknown_folder_or_header(self):
        self.check(ACCESS + "zheap/misc/zheap_misc.c", "", "is in no layer")
        self.check("src/include/access/zheap_misc.h", "", "is in no layer")

    def test_other_engines_keep_to_the_interface(self):
        self.check(OUTSIDE, '#include "access/zheap_engine.h"\n' + function("f", "sweep();"))
        self.check(OUTSIDE, function("f", "init();"), "does not offer")
        self.check(OUTSIDE, '#include "access/zheap_page.h"\n', "does not offer")
