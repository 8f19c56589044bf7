"""What to compile and with which flags. setup.py and the cross and sanitizer builds all read this."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent

FLAGS = [
    "-std=c++20",
    "-O2",
    "-g0",
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    "-fno-math-errno",
    # Kernels fuse explicitly. Elsewhere, fusing would make 8-bit results differ between instruction sets.
    "-ffp-contract=off",
]
BINDING_FLAGS = ["-DTORCH_TARGET_VERSION=0x020a000000000000", "-DPy_LIMITED_API=0x030A0000"]

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mfma", "-mf16c"]
# The kinds of vector, as in kernels/contract.h. Each `kernels.cpp` and `arithmetic.cpp` is compiled for each of them.
_VECTORS: dict[str, dict[str, list[str]]] = {
    "x86_64": {"portable": [], "avx2": _AVX2, "avx512": _AVX512},
    "aarch64": {"portable": [], "neon": []},
}
# Only an `arithmetic.cpp` or a `half.cpp` is compiled for these.
_HALF_VECTORS = {"aarch64": {"neon_half": ["-march=armv8.2-a+fp16"]}}
# The files of the `isa` folders that extend one of those kinds.
_EXTENSIONS = {
    "x86_64": {"avx512_vnni": [*_AVX512, "-mavx512vnni"]},
    "aarch64": {
        "neon_dotprod": ["-march=armv8.2-a+dotprod"],
        "neon_i8mm": ["-march=armv8.2-a+dotprod+i8mm"],
        "neon_bf16": ["-march=armv8.2-a+bf16"],
    },
}


class Unit(NamedTuple):
    """One compilation. A file that is compiled several times has a variant for each."""

    path: Path
    flags: Sequence[str] = ()
    variant: str = ""


def kernel_units(machine: str, gcc: bool) -> list[Unit]:
    """The vector code for `machine`, each unit with the flags that only it may have."""
    machine = {"arm64": "aarch64"}.get(machine, machine)
    # GCC's scheduling before register allocation spills a full NEON tile, which costs a third of the speed.
    tuning = ["-fno-schedule-insns"] if gcc else []
    # With only 16 registers, allocating them loop by loop spills a full tile too.
    tuning += ["-fira-region=one"] if gcc and machine == "x86_64" else []
    # No kernel throws, and x86's three kinds of vector would have 100 KB of tables for it.
    tuning += ["-fno-exceptions", "-fno-asynchronous-unwind-tables"] if machine == "x86_64" else []
    single, half = _VECTORS.get(machine, {"portable": []}), _HALF_VECTORS.get(machine, {})
    units = []
    for name, kinds in (("arithmetic.cpp", single | half), ("kernels.cpp", single), ("half.cpp", half)):
        for kind, flags in kinds.items():
            names = [f"-DARMOPS_{kind.upper()}", f"-DARMOPS_VECTORS=k{kind.title().replace('_', '')}"]
            units += [Unit(path, [*flags, *tuning, *names], kind) for path in sorted(ROOT.rglob(name))]
    for name, flags in (single | _EXTENSIONS.get(machine, {})).items():
        units += [Unit(path, [*flags, *tuning]) for path in sorted(ROOT.rglob(f"isa/{name}.cpp"))]
    return units


def driver_sources() -> list[Path]:
    """The rest of the torch-free library, built for the baseline CPU."""
    paths = [path for path in {*ROOT.rglob("*.cpp")} - {*binding_sources()} if path.parent.name != "isa"]
    return sorted(path for path in paths if path.name not in ("arithmetic.cpp", "kernels.cpp", "half.cpp"))


def binding_sources() -> list[Path]:
    return sorted(ROOT.glob("bindings/**/*.cpp"))
