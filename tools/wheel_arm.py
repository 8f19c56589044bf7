"""Builds the Linux AArch64 wheel into dist/, then installs it with the lane's Python and runs it there."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.aarch64 import lane
from tools.toolchain import ROOT

_CHECK = """
import os, torch_armops
from torch_armops._cli import bench, info, workloads
assert torch_armops.__file__.startswith(os.environ["ARM_PACKAGE"]), torch_armops.__file__
info.show()
for layer in ("mobilenet-7", "tiny"):
    bench.time_layer(workloads.WORKLOADS[layer], 0)
"""


def _run(*command: str | Path, **variables: str) -> None:
    if subprocess.call(command, cwd=ROOT, env=os.environ | variables):
        sys.exit("The AArch64 wheel failed.")


def build(scratch: Path) -> Path:
    # setuptools would pack whatever an earlier build left here.
    for leftovers in ROOT.glob("build/lib.linux-aarch64-*"):
        shutil.rmtree(leftovers)
    plain, tagged = scratch / "plain", scratch / "tagged"
    options = ["--wheel", "--no-isolation", "--quiet", f"--outdir={plain}"]
    _run(sys.executable, "-m", "build", *options, _PYTHON_HOST_PLATFORM="linux-aarch64")
    # This tags the wheel with the oldest C and C++ libraries that it runs on. torch's come from the user's torch.
    options = ["--exclude=libtorch_cpu.so", f"--wheel-dir={tagged}"]
    with_patchelf = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    _run(sys.executable, "-m", "auditwheel", "repair", *options, *plain.iterdir(), PATH=with_patchelf)
    (wheel,) = tagged.iterdir()
    return wheel


def check(wheel: Path, target: Path) -> None:
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--root-user-action=ignore", f"--target={target}"]
    _run(sys.executable, "-m", "pip", "--python", lane.PYTHON, "install", *options, wheel)
    _run(lane.PYTHON, "-c", _CHECK, ARM_PACKAGE=str(target))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        wheel = build(Path(directory))
        check(wheel, Path(directory, "installed"))
        (ROOT / "dist").mkdir(exist_ok=True)
        print("Built and checked", shutil.copy(wheel, ROOT / "dist"))


if __name__ == "__main__":
    main()
