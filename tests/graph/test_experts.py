"""A mixture of experts: its products, in each precision, and its routing under `accelerate`."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Net, accelerated_pair, assert_matches, error, flushes, in_torch, reloaded, summary

import torch_armops as armops

EXPERTS, CHOSEN, INPUTS, OUTPUTS = 6, 2, 64, 48


def choose(m, x):
    """By its own first columns, so that no precision changes the choice."""
    return (x * m.one)[:, :EXPERTS].topk(CHOSEN).indices.flatten()


def grouped(m, x):
    experts, order = choose(m, x).sort()
    ends = torch.histc(experts.float(), EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)
    rows = F.grouped_mm(x[order // CHOSEN], m.stack.mT, offs=ends)
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order))
    return rows[inverse]


def by_columns(m, x):
    return torch.bmm(m.stack[choose(m, x)], (x * m.one).repeat_interleave(CHOSEN, 0).unsqueeze(2)).squeeze(2)


def by_rows(m, x):
    return ((x * m.one).repeat_interleave(CHOSEN, 0).unsqueeze(1) @ m.turned[choose(m, x)]).squeeze(1)


def mixture(function, dtype=torch.float32):
    stack = torch.randn(EXPERTS, OUTPUTS, INPUTS)
    weights = {"turned": stack.mT.contiguous()} if function is by_rows else {"stack": stack}
    return Net(function, one=torch.ones(1), **weights).to(dtype)


@pytest.mark.parametrize("function", [grouped, by_columns, by_rows])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 8e-3)], ids=str)
@torch.no_grad()
def test_a_mixture_is_one_program(function, dtype, tolerance, either_pace):
    fast, stock = accelerated_pair(mixture(function, dtype))
    for rows in (1, 5, 70):
        x = torch.randn(rows, INPUTS).to(dtype)
        assert_matches(fast, stock, x, tolerance=tolerance)
    assert not flushes(fast, x) and not in_torch(fast, x) and "experts" in summary(fast, x)


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float16", 1e-5, 2e-2), ("bfloat16", 1e-4, 1e-2), ("int8", 1e-3, 2e-2), ("int4", 2e-2, 0.2)],
)
@torch.no_grad()
def test_experts_take_a_precision(precision, least, most, tmp_path, either_pace):
    stock, x = mixture(grouped), torch.randn(9, INPUTS)
    frozen = armops.optimize(stock, (x,), precision=precision)
    assert least < error(frozen(x), stock(x)) < most
    assert torch.equal(reloaded(frozen, tmp_path / "mixture.safetensors")(x), frozen(x))
    assert sum(each.nbytes for each in frozen.state_dict().values()) < 0.6 * stock.stack.nbytes
    assert torch.equal(armops.accelerate(copy.deepcopy(stock), precision=precision)(x), frozen(x))


@torch.no_grad()
def test_changed_experts_are_prepared_again(at_first_sight):
    fast, stock = accelerated_pair(mixture(grouped))
    x = torch.randn(4, INPUTS)
    fast(x)
    for model in (fast, stock):
        model.stack.data[1:] *= 2
    assert_matches(fast, stock, x)


def written(places, values):
    inverse = torch.empty_like(places)
    inverse[places] = values
    return inverse


# Of four places, and then used on a table of three or four.
OUT_OF_RANGE = {
    "too many": lambda order, table: table[:3][order],
    "shifted": lambda order, table: table[order + 1],
    "shifted in place": lambda order, table: table[order.add_(1)],
    "halved too little": lambda order, table: table[:1][order // 2],
    "written with others": lambda order, table: table[written(order, torch.arange(1, 5))],
    "written beyond": lambda order, table: written(order[:3], torch.arange(3)),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
@torch.no_grad()
def test_an_index_that_may_be_out_of_range_raises_on_its_own_line(name, either_pace):
    def forward(m, x):
        table = x * m.one
        order = table.sort().indices
        with pytest.raises(IndexError):
            OUT_OF_RANGE[name](order, table)
        return table

    assert_matches(*accelerated_pair(Net(forward, one=torch.ones(1))), torch.tensor([4.0, 3, 2, 1]))


@torch.no_grad()
def test_deferred_results_keep_their_names(either_pace):
    def forward(m, x):
        best, all = (x * m.one).topk(2), (x * m.one).sort(0, descending=True)
        assert (type(best), type(all)) == (torch.return_types.topk, torch.return_types.sort)
        return best.values, best.indices, all.values, all.indices

    fast, stock = accelerated_pair(Net(forward, one=torch.ones(1)))
    assert_matches(fast, stock, x := torch.randn(3, 5), tolerance=0)
    assert not flushes(fast, x)
