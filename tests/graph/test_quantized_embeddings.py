import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_armops as armops

IDS = torch.arange(0, 2000, 50).view(4, 10)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds, self.head = nn.Embedding(2048, 64), nn.Embedding(2, 64), nn.Linear(64, 32)

    def forward(self, ids):
        return self.head(self.words(ids) + self.kinds(ids % 2))


def float_tables(module):
    return sorted(len(x) for x in module.buffers() if x.is_floating_point() and x.dim() == 2)


@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_a_large_table_takes_a_byte_a_value(dynamic, tmp_path):
    model = Encoder().eval()
    small = armops.quantize(model, [(IDS,)], dynamic=dynamic)
    assert float_tables(small) == [2]
    armops.save(small, tmp_path / "small")
    assert (tmp_path / "small").stat().st_size < 1.25 * model.words.weight.numel()
    assert torch.equal(armops.load(tmp_path / "small")(IDS), small(IDS))
    assert armops.compare(model, small, [(IDS,)]).worst_error < 1e-3
    assert_close(pickle.loads(pickle.dumps(small))(IDS[0]), small(IDS)[0])  # Another rank is traced again.


@pytest.mark.parametrize("reason", ["skip", "infinity", "tolerance"])
@torch.no_grad()
def test_a_table_stays_float(reason):
    model = Encoder().eval()
    if reason == "infinity":
        model.words.weight[1, 0] = torch.inf
    if reason == "tolerance":  # The rest of each block is lost beside a value that nothing reads.
        model.words.weight[:, ::32] = 1e4
        model.forward = lambda ids: model.head(model.words(ids) * (torch.arange(64) % 32 > 0))
    small = armops.quantize(model, [(IDS,)], skip=["words"] * (reason == "skip"), dynamic=True)
    assert 2048 in float_tables(small)
    assert_close(small(IDS), model(IDS), rtol=0, atol=0.05)


def test_a_state_dict_with_the_float_table_loads():
    """As 0.2.0 wrote it, when torch took the remainder and its 2 was no buffer."""
    model = Encoder().eval()
    older = armops.quantize(model, [(IDS,)], skip=["words"], dynamic=True).state_dict()
    older = {name: x for name, x in older.items() if x.dim()}
    small = armops.quantize(model, [(IDS,)], dynamic=True)
    small.load_state_dict(older)
    with pytest.raises(RuntimeError, match="state_dict changes c_words_weight"):
        small.load_state_dict({name: x + 1 if x.shape == (2048, 64) else x for name, x in older.items()})
