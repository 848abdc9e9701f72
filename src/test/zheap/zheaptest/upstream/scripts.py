"""Run one of PostgreSQL's TAP scripts with a given default engine."""

import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from ..cluster import SetupError
from .suites import name_heap_for_catalogs

HERE = Path(__file__).resolve().parent

# Scripts that assert heap's physical behaviour: what they need, and what stands in for them.
HEAP_ONLY = {
    "recovery/031_recovery_conflict": "needs replay to wait for a pin; see zheap/026",
    "recovery/048_vacuum_horizon_floor": "needs VACUUM to wait for a pin; see zheap/026",
}


@dataclass
class Script:
    """A TAP script, as meson would run it."""

    name: str
    command: list[str]
    env: dict[str, str]


def tap_scripts(builddir: Path) -> list[Script]:
    """Return the TAP scripts that a meson build holds."""
    listing = builddir / "meson-info" / "intro-tests.json"
    if not listing.exists():
        raise SetupError(f"{builddir} is not a meson build; use --builddir")
    return [
        Script(test["name"], test["cmd"], test["env"])
        for test in json.loads(listing.read_text())
        if test["cmd"][-1].endswith(".pl")
    ]


def environment(script: Script, engine: str) -> dict[str, str]:
    """Return the variables that put the script on the engine."""
    env = {**os.environ, **script.env}
    env.update(
        # meson lists only what it would put in front of the search path.
        PATH=script.env["PATH"] + os.pathsep + os.environ["PATH"],
        PG_TEST_EXTRA="wal_consistency_checking",
        ZHEAP_EXPECTED_SETTINGS=f"storage_engine={engine}",
    )
    if script.name == "recovery/027_stream_regress":
        env["ZHEAP_EXPECTED_SETTINGS"] += " wal_consistency_checking=all"
    if engine == "zheap":
        env.update(
            TEMP_CONFIG=str(HERE.parents[1] / "zheap.conf"),
            PG_REGRESS=str(HERE / "judged_pg_regress"),
            ZHEAP_PG_REGRESS=script.env["PG_REGRESS"],
        )
    return env


def run(script: Script, outdir: Path, engine: str) -> tuple[bool, str, str]:
    """Run a script.  Return whether it passed, a name for the result, and details."""
    if engine == "zheap" and (reason := HEAP_ONLY.get(script.name)):
        return True, f"{script.name} # SKIP {reason}", ""

    command = script.command.copy()
    command[command.index("--basedir") + 1] = str(outdir)
    original = Path(command[-1])
    if (text := name_heap_for_catalogs(original.read_bytes())) != original.read_bytes():
        command[-1] = str(outdir / original.name)
        Path(command[-1]).write_bytes(text)
    command[-1:-1] = ["-I", str(HERE), "-MCheckEngine"]
    started = time.monotonic()
    done = subprocess.run(
        command,
        env=environment(script, engine),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    folder = outdir / "testrun" / script.name
    lines = done.stdout.splitlines()
    passed = sum(line.startswith("ok ") for line in lines)
    plan = re.search(r"(?m)^1\.\.(\d+)(.*)", done.stdout)
    if done.returncode != 0 or plan is None:
        tail = [line for line in lines if not line.startswith("ok ")][-20:]
        return False, script.name, "\n".join([*tail, f"see {folder / 'log'}"])
    shutil.rmtree(folder / "data", ignore_errors=True)
    if plan[1] == "0":
        return True, f"{script.name} {plan[2].strip()}", ""
    return True, f"{script.name} ({passed} tests, {time.monotonic() - started:.0f} s)", ""
