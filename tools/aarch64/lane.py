"""Where `setup` puts the lane's parts."""

import os
from pathlib import Path

DIRECTORY = Path(os.environ.get("ARM_LANE", Path.home() / ".cache/torch_armops/arm-lane"))
PYTHON = Path(__file__).resolve().with_name("python")
PYTHON_HEADERS = [DIRECTORY / "root/usr/include/python3.11", DIRECTORY / "include"]
TORCH_LIBRARIES = DIRECTORY / "site-packages/torch/lib"
