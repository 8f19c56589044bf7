"""Optimizes the demo's ResNet-50 here, then runs the saved model once on the NEON build under QEMU."""

import subprocess
import tempfile
from pathlib import Path

import torch

import torch_armops as armops
from benchmarks import models
from tools.aarch64 import lane
from tools.demo import TOLERANCE, image_from_arguments, print_labels
from torch_armops._cli.timing import check, reference, relative_error

_GUEST = """
import platform, sys, torch, torch_armops
print(f"{platform.machine()}, torch {torch.__version__}, {torch_armops.available_isas()[0]} kernels")
model, image = torch_armops.load(sys.argv[1]), torch.load(sys.argv[2])
with torch.no_grad():
    torch.save(model(image), sys.argv[2])
"""


def main() -> None:
    path, image = image_from_arguments(__doc__)
    stock, _ = models.load("resnet50")
    with tempfile.TemporaryDirectory() as directory:
        saved, file = Path(directory, "model.safetensors"), Path(directory, "exchange.pt")
        armops.save(armops.optimize(stock, (image,)), saved)
        torch.save(image, file)
        print("Running under QEMU, which takes about two minutes.", flush=True)
        subprocess.run([lane.PYTHON, "-c", _GUEST, saved, file], check=True)
        logits = torch.load(file)
    expected = reference(stock, image)
    print(f"{path.name}:")
    print_labels(stock, logits)
    print(f"The logits differ from the stock model's in float64 by {relative_error(logits, expected):.1e}.")
    check("The NEON build", logits, expected, TOLERANCE)


if __name__ == "__main__":
    main()
