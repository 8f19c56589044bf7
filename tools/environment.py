"""Gives the Makefile a .venv of the Python that runs this, and touches .venv/done/python only when it is new."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

from tools import prerequisites

DIRECTORY = Path(".venv")
_STAMP = DIRECTORY / "done" / "python"
_MADE_HERE = DIRECTORY / "done" / "created"  # Without it the environment may be the user's own, and is never removed.


def _installation(python: "str | Path") -> bytes:
    return subprocess.check_output([str(python), "-c", "import sys; print(sys.base_prefix, sys.version_info[:2])"])


def _has_this_python() -> bool:
    python = DIRECTORY / "bin" / "python"
    return python.exists() and _installation(python) == _installation(sys.executable)


def main() -> None:
    prerequisites.require_python()
    prerequisites.require_python_headers()
    prerequisites.require_compiler(prerequisites.host_compiler())
    if DIRECTORY.exists() and not _has_this_python():
        if not _MADE_HERE.exists():
            sys.exit(f"{DIRECTORY} has another Python than {sys.executable}. Remove it, or run make without PYTHON.")
        print(f"Replacing {DIRECTORY}, which has another Python than {sys.executable}")
        shutil.rmtree(DIRECTORY)
    if not DIRECTORY.exists():
        _MADE_HERE.parent.mkdir(parents=True)
        _MADE_HERE.touch()
    if not (DIRECTORY / "bin" / "pip").exists():
        venv.create(DIRECTORY, symlinks=True, with_pip=True)
    if not _STAMP.exists():
        _STAMP.parent.mkdir(exist_ok=True)
        _STAMP.touch()


if __name__ == "__main__":
    main()
