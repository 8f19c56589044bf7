"""Builds the torch-free C++ test program in one of its variants, or the AArch64 package."""

import argparse
import importlib.util
import os
import platform
import shutil
import sysconfig
from pathlib import Path

from tools.aarch64 import lane
from tools.toolchain import ROOT, Toolchain, host_toolchain

ON_ARM = platform.machine() in ("aarch64", "arm64")


def toolchains() -> dict[str, Toolchain]:
    host = host_toolchain()
    clang = os.environ.get("CLANG", "clang++")
    sanitize = ["-O1", "-g1", "-fno-omit-frame-pointer", "-fno-sanitize-recover=all"]
    variants = [
        host,
        Toolchain("aarch64", host.compiler if ON_ARM else ["aarch64-linux-gnu-g++"], "aarch64", flags=["-Werror"]),
        Toolchain("clang", [clang], flags=["-Werror"]),
        Toolchain("clang-aarch64", [clang, "--target=aarch64-linux-gnu"], "aarch64", flags=["-Werror"]),
        # GCC's manual advises against -Werror with sanitizers, which set off false warnings.
        Toolchain("asan", host.compiler, flags=[*sanitize, "-fsanitize=address,undefined"]),
        Toolchain("tsan", host.compiler, flags=[*sanitize, "-fsanitize=thread"]),
    ]
    return {each.name: each for each in variants}


def arm_extension() -> Path:
    toolchain = toolchains()["aarch64"]
    spec = importlib.util.find_spec("torch")  # Importing it would take longer than most rebuilds.
    assert spec and spec.origin
    torch = Path(spec.origin).parent
    if ON_ARM:
        return toolchain.build_extension([torch / "include", sysconfig.get_path("include")], [torch / "lib"])
    # The stable headers are the same on every machine, and the newer ones serve the lane's older torch.
    return toolchain.build_extension([torch / "include", *lane.PYTHON_HEADERS], [lane.TORCH_LIBRARIES])


def build_arm_package() -> None:
    library, package = arm_extension(), ROOT / "build" / "aarch64" / "torch_armops"
    for copied in package.rglob("*.py"):
        if not (ROOT / copied.relative_to(package.parent)).exists():
            copied.unlink()
    # Copying keeps modification times, so the package's bytecode stays valid.
    shutil.copytree(
        ROOT / package.name, package, ignore=shutil.ignore_patterns("*.so*", "__pycache__"), dirs_exist_ok=True
    )
    os.replace(shutil.copy2(library, package / "new.so"), package / library.name)


def main() -> None:
    available = toolchains()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=[*available, "arm-package"], help="a variant gives build/objects/*/run_tests")
    target = parser.parse_args().target
    if target == "arm-package":
        build_arm_package()
    else:
        available[target].build_tests()


if __name__ == "__main__":
    main()
