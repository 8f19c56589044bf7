"""What a bug report or a benchmark needs to say about this installation."""

import os
import platform
import re
import subprocess
import sys

import torch

from .. import __version__
from .._native import available_isas, extension
from .._ops import blas


def _cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    with open("/proc/cpuinfo") as file:
        fields = dict(re.findall(r"^(.*?)\s*: (.*)$", file.read(), re.MULTILINE))
    if "CPU part" in fields:  # Linux gives Arm cores numbers, not names.
        return f"implementer {fields['CPU implementer']}, part {fields['CPU part']}"
    if fields.get("model name") == "AMD EPYC":  # A virtual machine's name for every generation.
        return f"AMD EPYC (family {fields['cpu family']})"
    return str(fields.get("model name", "unknown"))


def torch_math_mode() -> str:
    """What oneDNN may use for torch's float32 products. AWS recommends BF16 on Graviton."""
    return os.environ.get("ONEDNN_DEFAULT_FPMATH_MODE", os.environ.get("DNNL_DEFAULT_FPMATH_MODE", "strict")).lower()


def _threads() -> str:
    ours, torchs = extension.threads(), torch.get_num_threads()
    return str(ours) if ours == torchs else f"{ours} of torch's {torchs}, for lack of CPUs"


def describe() -> dict[str, str]:
    l1, l2 = extension.caches()
    return {
        "torch_armops": __version__,
        "torch": str(torch.__version__),
        "torch's float32": torch_math_mode(),
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "CPU": _cpu_name(),
        "CPU features": " ".join(extension.cpu_features()) or "none that we use",
        "caches of a core": f"L1 {l1 // 1024} KiB, L2 {l2 // 1024} KiB",
        "kernels": extension.current_isa(),
        "available kernels": " ".join(available_isas()),
        "BLAS": blas.describe(),
        "threads": _threads(),
    }


def show() -> None:
    for name, value in describe().items():
        print(f"{name:18} {value}")
