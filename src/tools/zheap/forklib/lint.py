"""Check and format our own files.  PostgreSQL's are left alone."""

from __future__ import annotations

import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from . import tree
from .builds import ASSERT, Build
from .common import ROOT, TOOLS, TREE, Failure, cache_dir, indented, jobs, run, say
from .layers import find_violations
from .pip import python_environment
from .series import read_series
from .typedefs import find_typedefs
from .workspace import Workspace

SETTINGS = TOOLS / "lint"
SUFFIXES = {".c": "c", ".h": "c", ".pl": "perl", ".pm": "perl", ".py": "python", ".sh": "sh"}


def _language(path: str) -> str | None:
    if Path(path).suffix:
        return SUFFIXES.get(Path(path).suffix)
    with (ROOT / path).open(errors="replace") as file:
        interpreter = re.match(r"#!.*(perl|python|sh)3?\b", file.readline())
    return interpreter[1] if interpreter else None


def _python_tool(name: str) -> Path:
    """A program from lint/requirements.txt, which is installed in the cache on first use."""
    return python_environment(SETTINGS / "requirements.txt", cache_dir() / "lint") / "bin" / name


def _report(command: list[str | Path], cwd: Path = ROOT) -> None:
    """Run a checker, which prints its own findings."""
    try:
        run(command, cwd=cwd)
    except Failure:
        if not shutil.which(command[0]):
            raise
        raise Failure("see above") from None


class Linter:
    def __init__(self, only: list[str]) -> None:
        self.space = Workspace()
        self.build = Build(self.space, "assert", ASSERT)
        paths = [*self.space.ours, "configure", ".ci/run"]
        for name in only:
            if not any(Path(path).is_relative_to(name) for path in paths):
                raise Failure(f"FILES names {name}, which holds none of our files")
        self.paths = [p for p in paths if not only or any(map(Path(p).is_relative_to, only))]

    def files(self, language: str) -> list[str]:
        return [path for path in self.paths if _language(path) == language]

    @cached_property
    def indent_program(self) -> Path:
        target = "src/tools/pg_bsd_indent/pg_bsd_indent"
        with self.build.lock():
            self.build.configure()
            self.build.compile([target], quiet=True)
        return self.build.folder / target

    def pgindent(self, *, fix: bool = False) -> None:
        files = self.files("c")
        if not files:
            return
        names = set((TREE / "src/tools/pgindent/typedefs.list").read_text().split())
        for path in [*self.space.ours, *tree.patched_files()]:
            if path.endswith((".c", ".h")):
                names |= find_typedefs((TREE / path).read_text(errors="replace"))
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "typedefs").write_text("".join(f"{name}\n" for name in sorted(names)))
            command: list[str | Path] = ["perl", TREE / "src/tools/pgindent/pgindent"]
            command += [f"--indent={self.indent_program}", "--typedefs=typedefs"]
            command += [] if fix else ["--check", "--diff"]
            _report([*command, *(ROOT / path for path in files)], cwd=Path(scratch))

    def clang_tidy(self) -> None:
        files = [path for path in self.files("c") if path.endswith(".c")]
        if not files:
            return
        with self.build.lock():
            self.build.configure()
            self.build.compile(self.build.generated_headers(), quiet=True)
            commands = self.build.compile_commands(files)
        headers = "|".join(re.escape(p) for p in self.space.ours if p.endswith(".h"))

        def examine(path: str) -> bool:
            if path not in commands:
                say(f"{path}: no meson.build compiles this file")
                return False
            entry = commands[path][0]
            flags = [
                w for w in shlex.split(entry["command"]) if re.match("-[DIU]|-isystem|-std=", w)
            ]
            command = ["clang-tidy", "--quiet", f"--config-file={SETTINGS / 'clang-tidy.yml'}"]
            command += [f"--header-filter=/({headers or 'none'})$", entry["file"], "--", *flags]
            try:
                run(command, cwd=self.build.folder, quiet=True)
            except Failure as problem:
                say(f"{path}:{problem.output or problem}")
                return False
            return True

        with ThreadPoolExecutor(jobs()) as pool:
            if not all(list(pool.map(examine, files))):
                raise Failure("see above")

    def layers(self) -> None:
        paths = [path for path in self.space.ours if path.endswith((".c", ".h"))]
        if problems := find_violations({path: (ROOT / path).read_text() for path in paths}):
            raise Failure(f'see "Layers" in the README of access/zheap:{indented(problems)}')

    def perlcritic(self) -> None:
        if files := self.files("perl"):
            profile = TREE / "src/tools/perlcheck/perlcriticrc"
            _report(["perlcritic", "--quiet", f"--profile={profile}", *files])

    def shellcheck(self) -> None:
        if files := self.files("sh"):
            _report(["shellcheck", "--external-sources", "--source-path=SCRIPTDIR", *files])

    def _ruff(self, *arguments: str) -> None:
        if files := self.files("python"):
            options = ["--quiet", "--no-cache", f"--config={SETTINGS / 'ruff.toml'}"]
            _report([_python_tool("ruff"), *arguments, *options, *files])

    def ruff_check(self) -> None:
        self._ruff("check")

    def ruff_format(self, *, fix: bool = False) -> None:
        if fix:
            self._ruff("check", "--select=I", "--fix-only")
        self._ruff("format", *([] if fix else ["--diff"]))

    def mypy(self) -> None:
        if files := [path for path in self.files("python") if not path.startswith("src/test/")]:
            options = [f"--config-file={SETTINGS / 'mypy.ini'}", f"--cache-dir={TREE.parent}/mypy"]
            _report([_python_tool("mypy"), *options, *files])


def _patch_messages() -> None:
    bare = [p.name for p in read_series() if not re.match(rb"[^\n]+\n\n\s*\S", p.message)]
    if bare:
        raise Failure(f"these need a subject line, a blank line and a reason:{indented(bare)}")


def lint(only: list[str]) -> None:
    linter = Linter(only)
    checks: dict[str, Callable[[], None]] = {
        "patch messages": _patch_messages,
        "layers": linter.layers,
        "shellcheck": linter.shellcheck,
        "perlcritic": linter.perlcritic,
        "ruff check": linter.ruff_check,
        "ruff format": linter.ruff_format,
        "mypy": linter.mypy,
        "pgindent": linter.pgindent,
        "clang-tidy": linter.clang_tidy,
    }
    failed = []
    for name, check in checks.items():
        try:
            check()
            say(f"ok   {name}")
        except Failure as problem:
            say(f"FAIL {name}: {problem}")
            failed.append(name)
    if failed:
        raise Failure(f'{", ".join(failed)} failed; "make format" mends matters of layout')


def reformat(only: list[str]) -> None:
    linter = Linter(only)
    linter.pgindent(fix=True)
    linter.ruff_format(fix=True)
