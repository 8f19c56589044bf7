"""Runs inside the lane: checks each pickled job's result, then runs it again for the cycle model."""

import gc
import sys

import torch

from tools.aarch64.region import region
from torch_armops._cli.timing import check

from .. import streams
from . import acl_peer


def run(name: str, path: str) -> None:
    job = torch.load(path, weights_only=False)
    call = job.prepare()
    with torch.inference_mode():
        result = call()
        if isinstance(result, acl_peer.Layer):
            result = result.result()
        if name.startswith("streams/"):  # The first of several outputs is checked.
            streams.check(name, result[0] if isinstance(result, tuple) else result, job.expected, job.tolerance)
        else:
            check(name, result, job.expected, job.tolerance)
        with region(name):
            call()


if __name__ == "__main__":
    gc.disable()  # A collection inside a region would cost more than a small layer.
    for name, path in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        run(name, path)
