"""Builds torch_armops._C against the stable ABIs of Python and LibTorch. The metadata is in pyproject.toml."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent))

from tools import prerequisites

prerequisites.require_python()  # An older one would fail in the imports below.

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

from tools.toolchain import host_toolchain

if torch.__version__ < "2.10":  # A TorchVersion compares as a version, not as text.
    sys.exit(f"torch_armops needs torch 2.10 or later, but torch {torch.__version__} is installed")


class BuildEachInstructionSet(BuildExtension):
    """torch's builder gives every file the same flags, so this one writes its own ninja file."""

    def run(self) -> None:
        # torch's own look at the compiler comes next, and ends in a traceback if there is none.
        prerequisites.require_compiler(prerequisites.host_compiler())
        self.keeps_symbols = self.inplace or self.editable_mode  # For a developer's profiler. They are a tenth of it.
        super().run()

    def build_extension(self, extension: Extension) -> None:
        is_crossing = sysconfig.get_platform() == "linux-aarch64" and platform.machine() != "aarch64"
        if is_crossing:
            from tools.build import arm_extension  # `make wheel-arm` crosses through the lane, which sdists lack.

            library = arm_extension()
        else:
            prerequisites.require_python_headers()
            headers = [*extension.include_dirs, sysconfig.get_path("include")]
            library = host_toolchain().build_extension(headers, extension.library_dirs)
        target = self.get_ext_fullpath(extension.name)
        self.copy_file(str(library), target)
        if not (self.keeps_symbols or is_crossing):
            subprocess.run(["strip", "-x", target], check=True)

    def copy_file(self, infile: str, outfile: str, *args: Any, **kwargs: Any) -> tuple[str, bool]:
        """Replaces by renaming, since a running process may have the old library mapped."""
        Path(outfile).parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copy2(infile, f"{outfile}.{os.getpid()}"), outfile)
        return outfile, True


setup(
    ext_modules=[CppExtension("torch_armops._C", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildEachInstructionSet},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
