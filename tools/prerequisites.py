"""Stops a build, with one message, if Python or the compiler will not do. Runs on Python 3.6, to tell it so."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig

PYTHON = (3, 10)
COMPILERS = {"GCC": 11, "Clang": 15}
_NEEDED = " or ".join(f"{name} {version}" for name, version in COMPILERS.items()) + ", or later"
_HELP = "docs/install.md has the commands for each system."


def host_compiler() -> "list[str]":
    return shlex.split(os.environ.get("CXX") or "c++")


def require_python() -> None:
    if sys.version_info < PYTHON:
        needed, found = (".".join(map(str, version[:2])) for version in (PYTHON, sys.version_info))
        sys.exit(
            f"torch_armops needs Python {needed} or later, but {sys.executable} is Python {found}. "
            f"Use a newer one, as in `make PYTHON=python3.11`. {_HELP}"
        )
    if sys.maxsize < 2**32:
        sys.exit(f"torch_armops needs a 64-bit system, as torch does, but {sys.executable} is 32-bit. {_HELP}")


def require_python_headers() -> None:
    directory = sysconfig.get_path("include")
    if not os.path.exists(os.path.join(directory, "Python.h")):
        sys.exit(f"torch_armops needs Python's headers, but {directory} has no Python.h. {_HELP}")


def require_compiler(compiler: "list[str]") -> str:
    """Returns "GCC" or "Clang"."""
    command = " ".join(compiler)
    try:
        macros = subprocess.check_output([*compiler, "-dM", "-E", "-x", "c++", os.devnull]).decode()
    except (OSError, subprocess.CalledProcessError):
        sys.exit(f"torch_armops needs {_NEEDED}, but `{command}` does not run. Install one, or set CXX. {_HELP}")
    # Clang defines GCC's macro too.
    name, macro = ("Clang", "__clang_major__") if "__clang_major__" in macros else ("GCC", "__GNUC__")
    version = re.search(rf"#define {macro} (\d+)", macros)
    if not version or int(version.group(1)) < COMPILERS[name]:
        found = f"{name} {version.group(1)}" if version else "neither"
        sys.exit(f"torch_armops needs {_NEEDED}, but `{command}` is {found}. Set CXX to a newer one. {_HELP}")
    return name
