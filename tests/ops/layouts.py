"""Random tensors in the layouts that operators meet inside a model."""

import torch


def in_any_layout(rng, *shape, dtype=torch.float32):
    """Contiguous, channels-last or in any order, and sometimes a slice of a larger tensor."""
    order = list(range(len(shape)))
    kind = rng.randrange(5)
    if kind < 2 and len(shape) > 2:
        order.append(order.pop(1))
    elif kind == 2:
        rng.shuffle(order)
    extra = [rng.choice([0, 0, 0, 0, 3]) for _ in shape]
    whole = torch.empty_permuted([size + more for size, more in zip(shape, extra, strict=True)], order, dtype=dtype)
    generator = torch.Generator().manual_seed(rng.randrange(2**31))
    whole.copy_(torch.randn(whole.shape, generator=generator) * (1 if dtype.is_floating_point else 30))
    return whole[tuple(slice(more, None) for more in extra)]


def image_shape(rng, rank, longest=12):
    return rng.randint(1, 2), rng.choice([1, 3, 4, 21, 70]), *[rng.randint(1, longest) for _ in range(rank)]
