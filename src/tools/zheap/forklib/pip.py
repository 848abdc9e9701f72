"""Python packages that a job needs, in an environment of their own."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from .common import locked, run, say


def python_environment(requirements: Path, stem: Path, python: str = sys.executable) -> Path:
    """A folder with these packages, whose name begins as "stem" does.  It is made on first use."""
    version = run([python, "-VV"], quiet=True)
    key = hashlib.sha256(requirements.read_bytes() + version.encode()).hexdigest()[:12]
    venv = stem.with_name(f"{stem.name}-{key}")
    with locked(venv.with_suffix(".lock")):
        if not (venv / "complete").exists():
            say(f"Installing {requirements.parent.name}/{requirements.name} in {venv}")
            run([python, "-m", "venv", "--clear", venv], quiet=True)
            run([venv / "bin/pip", "install", "-r", requirements], quiet=True)
            (venv / "complete").touch()
    return venv
