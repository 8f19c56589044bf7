"""What a build says about an unfit Python or compiler, and how the Makefile's environment follows PYTHON."""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tools import environment, prerequisites

ROOT = Path(__file__).resolve().parents[2]


def script(path, output):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("macros", "name"),
    [("#define __GNUC__ 11", "GCC"), ("#define __GNUC__ 4\n#define __clang_major__ 15", "Clang")],
)
def test_the_oldest_compilers_pass(macros, name, tmp_path):
    assert prerequisites.require_compiler([script(tmp_path / "c++", macros)]) == name


@pytest.mark.parametrize(
    ("macros", "found"),
    [
        ("#define __GNUC__ 10", "is GCC 10"),
        ("#define __GNUC__ 12\n#define __clang_major__ 14", "is Clang 14"),
        ("", "is neither"),
        (None, "does not run"),
    ],
)
def test_another_compiler_is_named(macros, found, tmp_path):
    if macros is not None:
        script(tmp_path / "c++", macros)
    with pytest.raises(SystemExit, match=f"needs GCC 11 or Clang 15, or later, but `.*c\\+\\+` {found}"):
        prerequisites.require_compiler([str(tmp_path / "c++")])


def test_setup_refuses_an_old_python(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 9, 18))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(SystemExit, match=r"needs Python 3\.10 or later, but .* is Python 3\.9\."):
        runpy.run_path(str(ROOT / "setup.py"))


def test_missing_headers_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(SystemExit, match=r"has no Python\.h"):
        prerequisites.require_python_headers()


@pytest.fixture
def other_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(tmp_path / ".venv/bin/python", "/another/python (3, 9)")
    (tmp_path / ".venv/done").mkdir()
    (tmp_path / ".venv/done/torch").touch()
    return tmp_path / ".venv"


def test_an_environment_of_another_python_is_replaced_once(other_environment):
    (other_environment / "done/created").touch()
    environment.main()
    version = subprocess.check_output([other_environment / "bin/python", "-c", "import pip, sys; print(sys.version)"])
    assert version.decode().strip() == sys.version
    assert not (other_environment / "done/torch").exists()
    stamped = (other_environment / "done/python").stat().st_mtime_ns
    environment.main()
    assert (other_environment / "done/python").stat().st_mtime_ns == stamped


def test_the_users_own_environment_is_never_removed(other_environment):
    with pytest.raises(SystemExit, match="has another Python"):
        environment.main()
    assert (other_environment / "done/torch").exists()
