"""What to compile and with which flags. setup.py and the cross and sanitizer builds all read this."""

from pathlib import Path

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

_AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mfma", "-mf16c"]
_INSTRUCTION_SETS = {
    "x86_64": {
        "portable": [],
        "avx2": ["-mavx2", "-mfma", "-mf16c"],
        "avx512": _AVX512,
        "avx512_vnni": [*_AVX512, "-mavx512vnni"],
    },
    "aarch64": {
        "portable": [],
        "neon": [],
        "neon_dotprod": ["-march=armv8.2-a+dotprod+fp16"],
        "neon_i8mm": ["-march=armv8.2-a+dotprod+i8mm"],
    },
}


def kernel_sources(machine: str, gcc: bool) -> dict[Path, list[str]]:
    """One file for each instruction set of `machine`, with the flags that only it may have."""
    machine = {"arm64": "aarch64"}.get(machine, machine)
    # GCC's scheduling before register allocation spills a full NEON tile, which costs a third of the speed.
    tuning = ["-fno-schedule-insns"] if gcc else []
    # With only 16 registers, allocating them loop by loop spills a full tile too.
    tuning += ["-fira-region=one"] if gcc and machine == "x86_64" else []
    sets = _INSTRUCTION_SETS.get(machine, {"portable": []})
    return {ROOT / "isa" / f"{name}.cpp": [*flags, *tuning] for name, flags in sets.items()}


def driver_sources() -> list[Path]:
    """The rest of the torch-free library, built for the baseline CPU."""
    return sorted(path for path in ROOT.glob("*/*.cpp") if path.parent.name not in ("isa", "bindings"))


def binding_sources() -> list[Path]:
    return sorted(ROOT.glob("bindings/*.cpp"))
