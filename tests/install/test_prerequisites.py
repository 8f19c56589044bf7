"""What a build says about an unfit Python or compiler, and how the Makefile's environment follows PYTHON."""

import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tools import environment, jobs, prerequisites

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


def test_a_32_bit_system_is_named(monkeypatch):
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    with pytest.raises(SystemExit, match="needs a 64-bit system"):
        prerequisites.require_python()


@pytest.mark.parametrize(
    ("free_gigabytes", "groups", "files", "expected"),
    [
        (256, "0::/", {}, 64),
        (3, "0::/", {}, 4),
        (0, "0::/", {}, 1),
        (256, "0::/", {"cpu.max": "150000 100000", "memory.max": "max"}, 2),
        (256, "0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        (256, "0::/pod/box", {"pod/box/memory.max": 2**31}, 2),
        (
            256,
            "3:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": 500, "cpu,cpuacct/cpu.cfs_period_us": 100},
            5,
        ),
        (256, "3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        (256, "4:memory:/docker/1f", {"memory/memory.limit_in_bytes": 2**32}, 5),
    ],
)
def test_jobs_follow_the_cpus_and_the_memory(free_gigabytes, groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.delenv("MAX_JOBS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    tree = {
        "proc/meminfo": f"MemTotal: 999999999 kB\nMemAvailable: {free_gigabytes << 20} kB",
        "proc/self/cgroup": groups,
    }
    for name, text in (tree | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert jobs.build_jobs(tmp_path) == expected


def test_max_jobs_overrides_them(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "100")
    assert jobs.build_jobs() == 100
    monkeypatch.setenv("MAX_JOBS", "0")
    with pytest.raises(SystemExit, match="MAX_JOBS is '0'"):
        jobs.build_jobs()
