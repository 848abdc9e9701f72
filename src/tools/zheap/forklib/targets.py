"""The make targets that build something and then run it."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import others, overlay, runner, suites, tree
from .builds import ASSERT, OPTIMIZED, Build
from .common import PATCHES, ROOT, STAGE, TOOLS, TREE, Failure, locked, run, say
from .pip import python_environment
from .runner import Tally
from .suites import Test
from .upstream import fetch, fetch_pg_repack, read_pin
from .workspace import Workspace, copy_changed, mirror, outside_area

TOP_FILES = (
    ".gitignore",
    "CHANGELOG.md",
    "Containerfile",
    "GNUmakefile.in",
    "LICENSE",
    "Makefile",
    "README.md",
    "configure",
    "meson.build",
    "meson_options.txt",
)


def assert_build() -> None:
    build = Build(Workspace(), "assert", ASSERT)
    with build.lock():
        build.make()
    say(f"The programs are in {build.bindir}")


def _pg_repack(space: Workspace) -> Path:
    # The user who runs the test may be unable to read the cache.
    tarball = fetch_pg_repack()
    copy_changed(tarball.parent, [tarball.name], space.area)
    return space.area / tarball.name


def _duckdb_python(space: Workspace) -> Path:
    python = shutil.which("python3", path=space.env["PATH"]) or "python3"
    requirements = TOOLS / "benchlib/requirements.txt"
    return python_environment(requirements, space.area / "duckdb", python) / "bin/python"


# A suite that names one of these variables is given the path.
PROVIDERS: dict[str, Callable[[Workspace], Path]] = {
    "ZHEAP_BINARIES": others.binaries,
    "ZHEAP_DUCKDB_PYTHON": _duckdb_python,
    "ZHEAP_PG_REPACK_TARBALL": _pg_repack,
    "ZHEAP_RELEASE_BINDIR": lambda space: others.release_build(space).bindir,
    "ZHEAP_STOCK_BINDIR": lambda space: others.stock_build(space).bindir,
    "ZHEAP_STOCK_BUILD_DIR": lambda space: others.stock_build(space).folder,
    "ZHEAP_STOCK_HEADERS_DIR": lambda space: others.stock_headers(space).folder,
}


def _provide(space: Workspace, tests: list[Test]) -> None:
    """Build or fetch what these tests need besides our own server."""
    scripts = [test for test in tests if test.suite in ("builds", "suites", "suites-long")]
    for variable, provider in PROVIDERS.items():
        if users := [test for test in scripts if variable in Path(test.command[0]).read_text()]:
            path = str(provider(space))
            for test in users:
                test.env[variable] = path


def test(patterns: list[str]) -> int:
    build = Build(Workspace(), "assert", ASSERT)
    with build.lock():
        build.configure()
        tests = [test for test in suites.meson_tests(build) if test.suite != "setup"]
        tests += suites.script_tests(build.source / "src/test/fork", "fork")
        tests += suites.script_tests(build.source / "src/test/zheap/suites", "suites")
        chosen = suites.choose(tests, patterns)
        _provide(build.space, chosen)
        return runner.run_tests(build, chosen).report()


def _check_warnings(space: Workspace, compiler: str) -> Tally:
    """Compile our C files and the patched ones, with warnings as errors."""
    tally = Tally()
    paths = [path for path in [*space.ours, *tree.patched_files()] if path.endswith(".c")]
    for kind, options in (("assert", ASSERT), ("optimized", OPTIMIZED)):
        name = f"warnings-{compiler}-{kind}"
        build = Build(space, name, {**options, "werror": "true"}, compiler=compiler)
        try:
            with build.lock():
                build.configure()
                commands = build.compile_commands(paths)
                objects = [entry["output"] for entries in commands.values() for entry in entries]
                if not objects:
                    tally.skipped += 1
                    continue
                build.compile(["-k0", *objects], quiet=True)
        except Failure as problem:
            say(f"FAIL {name}: {problem}")
            tally.failures.append(f"the {kind} build has warnings or errors")
        else:
            say(f"ok   {name}: {len(objects)} objects")
            tally.passed += 1
    return tally


def _run_other_builds(space: Workspace, tests: list[Test]) -> Tally:
    """Run the scripts that build a clone of the checkout as a user would."""
    folder = space.area / "builds"
    with locked(folder.with_suffix(".lock")):
        patches = [str(path.relative_to(ROOT)) for path in PATCHES.glob("[!.]*.patch")]
        mirror(ROOT, [*TOP_FILES, *patches, *space.ours, *overlay.NOT_LINKED], folder / "checkout")
        tarball = fetch(read_pin())
        copy_changed(tarball.parent, [tarball.name], folder)
        # The home folder is kept, and with it ccache's results.
        env = space.server_env(home=space.account.provide(folder / "home"))
        env.update(ZHEAP_CHECKOUT=str(folder / "checkout"), PG_TARBALL=str(folder / tarball.name))
        return runner.run_all(space.account, folder, tests, env)


def test_long(patterns: list[str]) -> int:
    space = Workspace()
    tests = [Test(f"warnings/{compiler}", "warnings", [compiler]) for compiler in ("gcc", "clang")]
    tests += suites.script_tests(space.source / "src/test/fork/builds", "builds")
    tests += suites.script_tests(space.source / "src/test/zheap/suites-long", "suites-long")
    tests += [Test(f"heap/{suite}", "heap", [suite]) for suite in ("subscription", "test_decoding")]
    chosen = suites.choose(tests, patterns)
    _provide(space, chosen)

    total = Tally()
    for test in chosen:
        if test.suite == "warnings":
            total.add(_check_warnings(space, test.command[0]), test.name)
    if scripts := [test for test in chosen if test.suite == "builds"]:
        total.add(_run_other_builds(space, scripts))
    scripts = [test for test in chosen if test.suite == "suites-long"]
    on_heap = [test.command[0] for test in chosen if test.suite == "heap"]
    if scripts or on_heap:
        build = Build(space, "long", {**ASSERT, "plperl": "enabled", "plpython": "enabled"})
        with build.lock():
            build.configure()
            stock = suites.choose(suites.meson_tests(build), on_heap) if on_heap else []
            total.add(runner.run_tests(build, stock + scripts))
    return total.report()


def demo() -> int:
    space = Workspace()
    scripts = [space.source / "src/tools/zheap" / name for name in ("demo.sh", "demo.py")]
    script = next(filter(Path.exists, scripts), None)
    if not script:
        raise Failure("src/tools/zheap has no demo.sh or demo.py")
    build = Build(space, "optimized", OPTIMIZED)
    with build.lock():
        build.make()

    # A new folder each time, since an earlier demo's server may still be
    # running; and a short path, since the server's socket may go there.
    scratch = space.account.provide(Path(tempfile.mkdtemp(prefix="zheap-demo-", dir="/var/tmp")))
    env = suites.environment(build, home=scratch)
    return space.account.start([script, build.bindir, scratch], cwd=scratch, env=env).wait()


def bench(arguments: list[str]) -> int:
    space = Workspace()
    build = Build(space, "optimized", OPTIMIZED)
    outdir = Path(os.environ.get("BENCH_OUTDIR") or space.area / "bench").absolute()
    env = suites.environment(build, home=outdir)
    command = ["python3", str(space.source / "src/tools/zheap/bench.py"), *arguments]
    # This also finds a mistaken argument before anything is built.
    chosen = run([*command, "--list"], env=env, quiet=True)
    if "--list" in arguments:
        say(chosen.rstrip())
        return 0

    if not outdir.exists():
        space.account.provide(outdir)
    command += ["--bindir", str(build.bindir), "--outdir", str(outdir)]
    if re.search(r"^stock\b", chosen, re.MULTILINE):
        command += ["--stock-bindir", str(others.stock_build(space).bindir)]
    if re.search(r"^(columns|tpch)\b", chosen, re.MULTILINE):
        command += ["--duckdb-python", str(_duckdb_python(space))]
    # The lock keeps another run from replacing the programs under the servers.
    with build.lock():
        build.make()
        with space.account.start(command, cwd=outdir, env=env) as process:
            try:
                return process.wait()
            except KeyboardInterrupt:
                process.terminate()
                process.wait()
                raise


def clean_builds() -> None:
    """Remove every build, but not the assembled tree, which may hold edits."""
    (ROOT / "GNUmakefile").unlink(missing_ok=True)
    folders = [path for path in STAGE.glob("*") if path.is_dir()]
    if outside_area().exists():
        folders.append(outside_area())
    named = {"autoconf", "builds", "deb", outside_area().name}
    named |= {others.BINARIES, others.RELEASE_SOURCE, others.STOCK_SOURCE}
    for folder in folders:
        if folder.name in named or (folder != TREE and (folder / "meson-private").is_dir()):
            with locked(STAGE / f"{folder.name}.lock"):
                shutil.rmtree(folder)
            say(f"Removed {folder}")
