"""The native runtime, as frozen modules use it. tests/cpp/stretch_tests.cpp counts its C++ allocations."""

import copy
import ctypes
import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, assert_matches, conv, error, operators_run, optimized
from torch import nn

import torch_armops as armops
from torch_armops import _torch
from torch_armops._native import extension

arm = torch.ops.arm


class Blocks(nn.Module):
    """Wide enough to be shared between threads, with a split, a concatenation, a residual and a depthwise layer."""

    def __init__(self):
        super().__init__()
        self.stem, self.branch = conv(3, 32), conv(16, 16)
        self.expand, self.depthwise, self.project = conv(48, 96, 1), conv(96, 96, groups=96), conv(96, 32, 1)
        self.eval()

    def forward(self, x):
        x = self.stem(x).relu()
        low, high = x.chunk(2, 1)
        joined = torch.cat([low, high, F.silu(self.branch(high))], 1)
        return F.max_pool2d(self.project(self.depthwise(self.expand(joined).relu()).relu()) + x, 2)


@pytest.fixture(scope="module")
def blocks():
    torch.manual_seed(0)
    model = Blocks()
    return armops.optimize(model, (torch.randn(2, 3, 24, 24),)), model


def operators(fast, x):
    fast(x)
    return [name for name in operators_run(fast, x) if not name.startswith(("aten::empty", "inductor::_reinterpret"))]


def test_sixty_convolutions_make_one_native_call():
    model = nn.Sequential(*[layer for _ in range(60) for layer in (conv(16, 16), nn.ReLU())]).eval()
    fast = armops.optimize(model, (x := torch.randn(1, 16, 4, 4),), fixed_size=True)
    assert_matches(fast, model, x)
    assert operators(fast, x) == ["arm::_stretch"]


def test_a_step_of_torchs_divides_the_model_into_two_stretches():
    model = Net(lambda m, x: m.second(m.first(m.first(x)).cumsum(1) + 1), first=conv(), second=conv())
    names = operators(optimized(model, x := torch.randn(2, 4, 6, 6)), x)
    order = ["arm::_stretch", "aten::cumsum", "arm::_stretch"]
    assert [name for name in names if name in order] == order


def test_a_steady_call_takes_only_its_output_from_torch(blocks):
    fast, x = blocks[0], torch.randn(2, 3, 24, 24)
    fast(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        output = fast(x)
    assert [event.self_cpu_memory_usage for event in profile.events() if event.self_cpu_memory_usage] == [output.nbytes]


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_threads(blocks, threads):
    torch.set_num_threads(threads)
    for shape in [(1, 3, 64, 56), (3, 3, 10, 12)]:
        assert_matches(*blocks, torch.randn(shape))


def test_inside_another_parallel_region(blocks):
    """There torch runs a region's workers one after another, so none of them may wait for the next."""
    library = ctypes.CDLL(_torch.LIBRARY_PATH)
    if not hasattr(library, "GOMP_parallel"):
        pytest.skip("torch does not use OpenMP")
    (fast, model), x, results = blocks, torch.randn(1, 3, 48, 48), []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def work(_):
        results.append((library.omp_in_parallel(), fast(x)))

    torch.set_num_threads(3)
    library.GOMP_parallel(work, None, 2, 0)
    assert len(results) == 2
    for is_nested, result in results:
        assert is_nested and error(result, model(x)) < 2e-5


@pytest.mark.parametrize(("threads", "sizes"), [(1, 40), (2, 8)])
def test_several_python_threads(blocks, threads, sizes):
    """Only 32 plans are kept, so with more sizes each is dropped and made again."""
    fast, model = copy.deepcopy(blocks[0]), blocks[1]  # The threads also race to bind it.
    inputs = [torch.randn(2, 3, 8 + 2 * (i % 8), 8 + 2 * (i // 8)) for i in range(sizes)]
    torch.set_num_threads(threads)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs * 3))
    expected = [model(x) for x in inputs]
    assert max(map(error, results, expected * 3)) < 2e-5


def test_plans_tell_layouts_and_instruction_sets_apart(blocks, isa):
    x = torch.randn(2, 3, 12, 12)
    for input in (x, x.transpose(2, 3), torch.randn(2, 3, 12, 24)[..., 1::2], x[:1].expand(2, -1, -1, -1), x):
        assert error(blocks[0](input), blocks[1](input)) < 2e-5


BANDS = """
import torch, torch_armops as armops
from graph_helpers import assert_matches
from test_runtime import Blocks

torch.manual_seed(0)
model = Blocks()
fast = armops.optimize(model, (torch.randn(2, 3, 24, 24),))
for threads, shape in [(1, (1, 3, 96, 40)), (3, (2, 3, 130, 66)), (1, (40, 3, 8, 8)), (1, (1, 3, 4, 4))]:
    torch.set_num_threads(threads)
    assert_matches(fast, model, x := torch.randn(shape))
    rows = {row.name: row for row in armops.explain(fast, (x,))}
    assert rows["depthwise"].in_bands == (x.numel() > 100), (shape, rows)
"""


def test_images_that_exceed_the_cache_run_in_bands():
    here = Path(__file__).parent
    settings = {"TORCH_ARMOPS_CACHES": "32,256", "PYTHONPATH": os.pathsep.join([str(here), *sys.path])}
    done = subprocess.run([sys.executable, "-c", BANDS], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_split_and_a_concatenation_copy_nothing(blocks):
    rows = armops.explain(blocks[0], (torch.randn(2, 3, 12, 12),))
    assert [row.algorithm for row in rows if row.operator == "cat"] == ["in place"]
    assert "torch" not in [row.algorithm for row in rows]


def test_ever_longer_concatenations_copy_nothing():
    def dense_block(m, x):
        features = [m.layers[0](x)]
        for layer in m.layers[1:]:
            features.append(layer(torch.cat(features, 1)))
        return features[-1]

    model = Net(dense_block, layers=nn.ModuleList(conv(inputs, 4) for inputs in (4, 4, 8, 12, 16)))
    x = torch.randn(2, 4, 6, 6)
    fast = armops.optimize(model, (x,))
    assert_matches(fast, model, x)
    assert {row.algorithm for row in armops.explain(fast, (x,)) if row.operator == "cat"} == {"in place"}


def test_outputs_belong_to_the_caller():
    def function(m, x):
        first = m.first(x)
        second = m.second(first)
        return first, second, torch.cat([first, second], 1), second[:, 1:], second.clone()

    model, x = Net(function, first=conv(), second=conv()), torch.randn(2, 4, 6, 6)
    fast = optimized(model, x)
    outputs, later = fast(x), fast(-x)
    torch.testing.assert_close(outputs, model(x))
    memories = [output.untyped_storage().data_ptr() for output in (*outputs, *later)]
    assert [memories.index(memory) for memory in memories] == [0, 1, 2, 1, 4, 5, 6, 7, 6, 9]
    for output in outputs:
        output.fill_(torch.nan)
    torch.testing.assert_close(fast(-x), later, rtol=0, atol=0)


def test_copies_and_shared_memory_after_a_call():
    model, x = Classifier(), torch.randn(2, 3, 16, 16)
    fast = optimized(model, x)
    expected, copies = fast(x), [copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))]
    sizes = [tensor.nbytes for tensor in fast.buffers()]
    fast.share_memory()
    litter = [torch.full((size,), 255, dtype=torch.uint8) for size in sizes]  # Takes the memory that was freed.
    assert torch.equal(fast(x), expected)
    assert_matches(fast, model, torch.randn(3, 3, 20, 24))
    del fast, litter
    gc.collect()
    assert all(torch.equal(each(x), expected) for each in copies)


def test_a_forked_child_keeps_its_plans_and_makes_more(blocks):
    (fast, model), inputs = blocks, [torch.randn(1, 3, 48, 48), torch.randn(1, 3, 50, 46)]
    torch.set_num_threads(2)
    expected = [model(x).detach() for x in inputs]
    fast(inputs[0])

    def check():
        sys.exit(max(map(error, map(fast, inputs), expected)) > 2e-5)

    child = torch.multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_buffers_that_are_swapped_are_used():
    models, x = [conv().eval(), conv().eval()], torch.randn(2, 4, 6, 6)
    first, second = (armops.optimize(model, (x,), fixed_size=True) for model in models)
    theirs = dict(zip(dict(first.named_buffers()), second.buffers(), strict=True))
    for _ in range(2):
        assert error(torch.func.functional_call(first, theirs, (x,)), models[1](x)) < 2e-5
        assert_matches(first, models[0], x)


def define():
    """A stretch that joins its input and its constant."""
    return extension.define_stretch(1, 1, [("_concatenate", [[("value", 0), ("value", 1)], 0])], [("value", 2)])


def test_a_stretch_refuses_bad_calls_and_still_works():
    handle, x = define(), torch.ones(2)
    with pytest.raises(RuntimeError, match="must be bound before it runs"):
        arm._stretch(handle, [x], [])
    with pytest.raises(RuntimeError, match="constants has 2 tensors; it must have 1"):
        arm._bind_stretch(handle, [x, x])
    arm._bind_stretch(handle, [torch.zeros(1)])
    with pytest.raises(RuntimeError, match="be given once"):
        arm._bind_stretch(handle, [x])
    for inputs, message in [
        ([], "inputs has 0 tensors; it must have 1"),
        ([x, x], "inputs has 2 tensors; it must have 1"),
        ([x.double()], "float64"),
        ([x[None]], "shape"),
        ([x.to("meta")], "on the CPU"),
        ([x.to_sparse()], "on the CPU"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            arm._stretch(handle, inputs, [])
    assert arm._stretch(handle, [x], [])[0].tolist() == [1, 1, 0]
    extension.release_stretch(handle)


def test_unknown_and_released_handles_are_refused():
    extension.release_stretch(released := define())
    for handle in (released, -1, 0, 2**62):
        for function, args in ((arm._stretch, ([], [])), (arm._bind_stretch, ([],)), (extension.release_stretch, ())):
            with pytest.raises(RuntimeError, match=f"handle is {handle}; it must be that of a stretch"):
                function(handle, *args)


def test_a_module_releases_its_stretches():
    fast = armops.optimize(conv().eval(), (x := torch.randn(1, 4, 6, 6),), fixed_size=True)
    with torch.profiler.profile(record_shapes=True) as profile:
        fast(x)
    [handle] = [event.concrete_inputs[0] for event in profile.events() if event.name == "arm::_stretch"]
    del fast
    gc.collect()
    with pytest.raises(RuntimeError, match="it must be that of a stretch"):
        arm._stretch(handle, [x], [])


def test_a_known_call_owns_its_outputs_and_raises_as_the_first_did():
    model = Net(lambda m, x, indices: (m.table(indices), x + 1), table=nn.Embedding(5, 3))
    x, indices = torch.randn(4, 3), torch.tensor([1, 4])
    fast = armops.optimize(model, (x, indices), fixed_size=True)
    assert_matches(fast, model, x, indices)
    assert fast._programs.known
    assert_matches(fast, model, x, indices)
    storage = weakref.ref(fast(x, indices)[1].untyped_storage())
    assert storage() is None
    with pytest.raises(IndexError):
        fast(x, indices + 1)
    torch.testing.assert_close(fast(torch._neg_view(x), indices)[1], 1 - x)
