"""The meson builds that the make targets keep between runs."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .common import jobs, locked, run, say
from .workspace import Workspace

PREFIX = "usr/local/pgsql"

# Optional features are named one by one, so that a build does not depend on
# what else the machine has, and ccache's results suit every build.
_BASE = {
    "prefix": f"/{PREFIX}",
    "libdir": "lib",
    "auto_features": "disabled",
    "ssl": "none",
    "icu": "enabled",
    "readline": "enabled",
    "zlib": "enabled",
    "zstd": "enabled",
    "buildtype": "custom",
}
OPTIMIZED = {**_BASE, "optimization": "2", "debug": "false"}
ASSERT = {
    **_BASE,
    "optimization": "1",
    "debug": "true",
    "cassert": "true",
    "injection_points": "true",
    "tap_tests": "enabled",
}


class Build:
    def __init__(
        self,
        space: Workspace,
        name: str,
        options: Mapping[str, str],
        *,
        compiler: str | None = None,
        source: Path | None = None,
    ) -> None:
        self.space = space
        self.source = source or space.source
        self.folder = space.area / name
        self.bindir = self.folder / "tmp_install" / PREFIX / "bin"
        self.env = dict(space.env)
        if compiler:
            self.env["CC"] = f"ccache {compiler}" if shutil.which("ccache") else compiler
        self.options = dict(options)
        # Without the folder's name in the objects, checkouts share ccache's results.
        self.options.setdefault("c_args", repr([f"-fdebug-prefix-map={self.folder}=."]))
        if sys.platform == "linux":
            # Let the installed programs find their own libpq wherever they are.
            self.options.setdefault("c_link_args", "-Wl,-rpath,$ORIGIN/../lib")

    def lock(self) -> AbstractContextManager[None]:
        return locked(self.folder.with_suffix(".lock"))

    def configure(self) -> None:
        """Set the folder up, or bring its description of targets and tests up to date."""
        arguments = [f"-D{name}={value}" for name, value in self.options.items()]
        stamp = self.folder / "zheap-options"
        wanted = "\n".join([*arguments, self.env.get("CC", "")])
        if stamp.exists() and stamp.read_text() == wanted:
            run(["ninja", "-C", self.folder, "build.ninja"], env=self.env, quiet=True)
            return
        say(f"Configuring {self.folder}")
        if self.folder.exists():
            shutil.rmtree(self.folder)
        run(["meson", "setup", self.folder, self.source, *arguments], env=self.env, quiet=True)
        stamp.write_text(wanted)

    def compile(self, targets: Iterable[str] = ("all",), *, quiet: bool = False) -> None:
        run(["ninja", "-C", self.folder, f"-j{jobs()}", *targets], env=self.env, quiet=quiet)

    def install(self, root: Path | None = None) -> None:
        command = ["meson", "install", "--quiet", "--only-changed", "--no-rebuild"]
        env = dict(self.env, DESTDIR=str(root or self.folder / "tmp_install"))
        run(command, cwd=self.folder, env=env, quiet=True)

    def make(self) -> None:
        self.configure()
        self.compile()
        self.install()

    def introspect(self, topic: str) -> Any:
        return json.loads((self.folder / f"meson-info/intro-{topic}.json").read_text())

    def generated_headers(self) -> list[str]:
        """The targets that must exist before server code can be compiled."""
        names = (
            os.path.relpath(name, self.folder)
            for target in self.introspect("targets")
            if target["type"] == "custom"
            for name in target["filename"]
        )
        return [
            n for n in names if n.endswith(".h") and n.startswith(("src/include", "src/backend"))
        ]

    def compile_commands(self, paths: Iterable[str]) -> dict[str, list[dict[str, str]]]:
        """How each of some source files is compiled, if it is."""
        wanted = {(self.source / path).resolve(): path for path in paths}
        result: dict[str, list[dict[str, str]]] = {}
        for entry in json.loads((self.folder / "compile_commands.json").read_text()):
            path = wanted.get((self.folder / entry["file"]).resolve())
            if path:
                result.setdefault(path, []).append(entry)
        return result
