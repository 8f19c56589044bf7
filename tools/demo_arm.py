"""Optimizes the demo's ResNet-50 here, then runs the saved model once on the NEON build under QEMU."""

import torch_armops as armops
from benchmarks import models
from tools.aarch64.saved import run_saved
from tools.demo import TOLERANCE, image_from_arguments, print_labels
from torch_armops._cli.timing import check, reference, relative_error


def main() -> None:
    path, image = image_from_arguments(__doc__)
    stock, _ = models.load("resnet50")
    print("Running under QEMU, which takes about two minutes.", flush=True)
    machine, [logits] = run_saved(armops.optimize(stock, (image,)), [image])
    print(machine)
    expected = reference(stock, image)
    print(f"{path.name}:")
    print_labels(stock, logits)
    print(f"The logits differ from the stock model's in float64 by {relative_error(logits, expected):.1e}.")
    check("The NEON build", logits, expected, TOLERANCE)


if __name__ == "__main__":
    main()
