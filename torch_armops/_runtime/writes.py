"""The steps that write to an input, for a decoder's caches. A stretch runs their twins in csrc/runtime/writes.cpp."""

from torch import Tensor


def append(target: Tensor, source: Tensor, dim: int) -> Tensor:
    """`torch.cat([target, source], dim)`, in the room that follows `target` in its own storage."""
    sizes, length = list(target.shape), target.size(dim)
    sizes[dim] += source.size(dim)
    longer = target.data.as_strided(sizes, target.stride()).detach()
    longer.narrow(dim, length, source.size(dim)).copy_(source)
    return longer


def put(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return target.index_copy_(dim, index, source)


WRITES = (append, put)
