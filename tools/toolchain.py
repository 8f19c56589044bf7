"""Compiles the files that csrc/sources.py lists, each with its own flags, through ninja."""

import dataclasses
import fcntl
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import ninja

from csrc import sources
from csrc.sources import Unit
from tools import prerequisites
from tools.jobs import build_jobs

ROOT = sources.ROOT.parent
PRECOMPILED = sources.ROOT / "core" / "precompiled.h"


@dataclasses.dataclass(frozen=True)
class Toolchain:
    """One way to compile. Its extension and its test program share their objects, in build/objects/<name>."""

    name: str
    compiler: Sequence[str]
    machine: str = platform.machine()
    flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()

    def build_extension(self, header_dirs: Iterable[str | Path], library_dirs: Iterable[str | Path]) -> Path:
        # As system headers, torch's and Python's raise no warnings of their own.
        flags = [*sources.BINDING_FLAGS, *(f"-isystem{path}" for path in header_dirs)]
        shared = ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]
        link_flags = [*shared, *(f"-L{path}" for path in library_dirs), "-ltorch_cpu"]
        bindings = [Unit(path, flags) for path in sources.binding_sources()]
        return self._build("_C.abi3.so", [*bindings, *map(Unit, sources.driver_sources())], link_flags)

    def build_tests(self) -> Path:
        # The tests bring their own scratch memory, with guard pages.
        drivers = [path for path in sources.driver_sources() if path != sources.ROOT / "core" / "scratch.cpp"]
        return self._build("run_tests", [*map(Unit, [*sorted(ROOT.glob("tests/cpp/*.cpp")), *drivers])], [])

    def _build(self, output: str, own_sources: list[Unit], link_flags: list[str]) -> Path:
        is_gcc = prerequisites.require_compiler(list(self.compiler)) == "GCC"
        files = sources.kernel_units(self.machine, is_gcc) + own_sources
        directory = ROOT / "build" / "objects" / self.name
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Two ninjas in one directory corrupt its log.
            with (directory / f"{output}.ninja").open("w") as file:
                self._describe(ninja.Writer(file), output, files, link_flags, is_gcc)
            jobs = str(build_jobs())
            if subprocess.call([Path(ninja.BIN_DIR, "ninja"), "-f", file.name, "-j", jobs], cwd=directory):
                sys.exit(f"The {self.name} build failed.")
        return directory / output

    def _describe(
        self, writer: ninja.Writer, output: str, files: list[Unit], link_flags: list[str], is_gcc: bool
    ) -> None:
        def shell(*words: str) -> str:
            return shlex.join(words).replace("$", "$$")

        compiler = shell(*self.compiler, *sources.FLAGS, "-fPIC", "-pthread", *self.flags, f"-I{sources.ROOT}")
        command = f"{compiler} $flags -MD -MF $out.d -c $in -o $out"
        writer.rule("compile", command, description=f"{self.name}: $out", depfile="$out.d", deps="gcc")
        command = f"{compiler} $in {shell(*link_flags, *self.link_flags)} -o $out"
        writer.rule("link", command, description=f"{self.name}: $out")
        objects = [str(Path(unit.variant, unit.path.relative_to(ROOT).with_suffix(".o"))) for unit in files]
        # GCC finds the parsed header in its working directory, and reads the header itself if it cannot use that.
        header = str(PRECOMPILED.relative_to(sources.ROOT))
        parsed = f"{header}.gch"
        if is_gcc:
            writer.build(parsed, "compile", str(PRECOMPILED), variables={"flags": "-x c++-header"})
        for target, unit in zip(objects, files, strict=True):
            is_plain = is_gcc and not unit.flags
            flags = shell("-include", header) if is_plain else shell(*unit.flags)
            writer.build(target, "compile", str(unit.path), [parsed] if is_plain else [], variables={"flags": flags})
        writer.build(output, "link", objects)


def host_toolchain() -> Toolchain:
    """What users build with. A newer compiler's warnings must not stop them, so -Werror comes only from CXXFLAGS."""

    def setting(name: str) -> list[str]:
        return shlex.split(os.environ.get(name, ""))

    flags = [*setting("ARCHFLAGS"), *setting("CXXFLAGS")]
    return Toolchain("host", prerequisites.host_compiler(), flags=flags, link_flags=setting("LDFLAGS"))
