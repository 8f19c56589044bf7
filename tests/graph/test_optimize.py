"""The module that `optimize` returns: its inputs, outputs, sizes and errors."""

import argparse
import collections
import concurrent.futures
import copy
import dataclasses
import gc
import math
import pickle
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import (
    Classifier,
    Net,
    PadsBySize,
    assert_matches,
    conv,
    operators_run,
    optimized,
    summary,
)
from torch import nn

import torch_armops as armops
from torch_armops._runtime import frozen


def programs(fast):
    return len(fast._programs.all)


@pytest.fixture(scope="module")
def pair():
    torch.manual_seed(0)
    model = Classifier()
    return model, optimized(model, torch.randn(1, 3, 32, 32))


@pytest.mark.emulated
def test_small_model():
    model, x = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU()).eval(), torch.randn(2, 4, 6, 6)
    assert summary(optimized(model, x), x) == ["conv2d+batch_norm+relu"]


def test_only_our_operators_run(pair):
    names = operators_run(pair[1], torch.randn(1, 3, 32, 32))
    assert {name for name in names if name.startswith("arm::")} == {"arm::_stretch"}
    assert not {"aten::convolution", "aten::addmm", "aten::clone"} & set(names)


def test_one_graph_serves_other_sizes(pair):
    model, fast = pair
    for shape in [(1, 3, 40, 24), (5, 3, 17, 33), (2, 3, 32, 32)]:
        assert_matches(fast, model, torch.randn(shape))
    assert_matches(fast, model, torch.randn(2, 3, 32, 32).contiguous(memory_format=torch.channels_last))
    assert programs(fast) == 1


def test_is_a_snapshot_that_keeps_no_original_weight():
    model, x = Classifier(), torch.randn(2, 3, 16, 16)
    reference = copy.deepcopy(model)
    fast = armops.optimize(model, (x,))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)
    storages = [weakref.ref(tensor.zero_().untyped_storage()) for tensor in model.state_dict().values()]
    del model
    assert_matches(fast, reference, x)
    assert_matches(fast, reference, torch.randn(1, 3, 4, 4))  # Traced again, since the image shrinks to one pixel.
    gc.collect()
    assert not any(storage() for storage in storages)
    assert all(tensor.dim() <= 1 for tensor in (*fast.buffers(), *fast._origin.unprepared.values()))


def test_sizes_that_the_model_reads_are_traced_again(monkeypatch):
    monkeypatch.setattr(frozen, "MAX_PROGRAMS", 3)
    model = PadsBySize()
    fast = optimized(model, torch.randn(1, 3, 8, 8))
    for size in [(9, 8), (8, 11), (7, 7), (9, 8)]:
        assert_matches(fast, model, torch.randn(1, 3, *size))
    assert programs(fast) == 3
    weights = [[step.args[1] for step in program.body.steps] for program in fast._programs.all]
    assert weights[0] == weights[1] == weights[2]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x).mean((2, 3)).squeeze(),
        lambda m, x: m.conv(x).relu() * (2 if x.shape[0] == 1 else 3),
        lambda m, x: m.conv(x).relu() if x.shape[2] > 7 else m.conv(x).tanh(),
    ],
)
@pytest.mark.parametrize("batch", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_branches_on_size(function, batch):
    model = Net(function, conv=conv())
    fast = armops.optimize(model, (torch.zeros(batch, 4, 8, 8),))
    for shape in [(1, 4, 8, 8), (3, 4, 8, 8), (3, 4, 6, 8)]:
        assert_matches(fast, model, torch.randn(shape))


def test_a_size_that_needs_a_dropped_weight_is_refused():
    model = Net(lambda m, x: m.conv(x) * (2 if x.shape[2] > 7 else 3), conv=conv())
    fast = optimized(model, torch.randn(2, 4, 8, 8))
    with pytest.raises(RuntimeError, match=r"\[2, 4, 6, 6\].*conv.(weight|bias) in another way"):
        fast(torch.randn(2, 4, 6, 6))


def test_constants_that_depend_on_size():
    def function(m, x):
        return m.conv(x) + F.interpolate(m.position, (int(x.shape[2]), int(x.shape[3]))) * torch.tensor([2.0])

    model = Net(function, conv=conv(), position=torch.randn(1, 4, 3, 3))
    assert_matches(optimized(model, torch.randn(2, 4, 6, 6)), model, torch.randn(2, 4, 5, 9))


def test_threads_share_a_module():
    model = PadsBySize()
    fast = armops.optimize(model, (torch.randn(1, 3, 8, 8),))
    inputs = [torch.randn(1, 3, 8 + i % 2, 8) for i in range(8)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(fast, inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_matches(lambda x, result=result: result, model, x)
    assert programs(fast) == 2


def test_outputs_have_eager_strides():
    def function(m, x):
        y = m.conv(x)
        pooled = F.adaptive_avg_pool2d(y, 1)
        return y, y[:, 1:, ::2], y.permute(0, 2, 3, 1), pooled, pooled.expand_as(y), y.sin().flatten(2).transpose(1, 2)

    model, x = Net(function, conv=conv()), torch.randn(1, 4, 6, 5)
    fast = optimized(model, x)
    assert_matches(fast, model, torch.randn(3, 4, 6, 5).contiguous(memory_format=torch.channels_last))
    optimized(model.to(memory_format=torch.channels_last), x)


@pytest.mark.slow
def test_outputs_have_the_strides_of_a_path_that_export_does_not_take():
    model = Net(lambda m, x: m.attention(x, x, x), attention=nn.MultiheadAttention(4, 2, batch_first=True))
    assert_matches(optimized(model, torch.randn(1, 5, 4)), model, torch.randn(3, 6, 4))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="its profiler gives no strides")
def test_tokens_become_a_channels_last_image():
    def function(m, x):
        image = m.linear(x).transpose(1, 2).reshape(x.shape[0], -1, 3, 5)
        return m.conv(F.interpolate(image, scale_factor=2.0, mode="bilinear")).sum((2, 3))

    model, x = Net(function, linear=nn.Linear(4, 8), conv=conv(8)), torch.randn(1, 15, 4)
    fast = optimized(model, x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        fast._programs.all[0].traceable(fast._buffers, x)
    [event] = [event for event in profile.events() if event.name.startswith("arm::_conv")]
    assert event.structured_input_strides[0] == [480, 1, 80, 8]


@pytest.mark.parametrize("batch", [1, 2])
def test_outputs_whose_layout_depends_on_the_batch(batch):
    def function(m, x):
        return m.conv(m.linear(x).transpose(1, 2).reshape(x.shape[0], -1, 3, 5))

    model = Net(function, linear=nn.Linear(4, 4), conv=conv())
    fast = optimized(model, torch.randn(batch, 15, 4))
    assert_matches(fast, model, torch.randn(3 - batch, 15, 4))


def test_operators_that_read_strides():
    def function(m, x):
        y = m.conv(x)
        return y.view(2, -1) + 1, y.as_strided((3, 5), (7, 2), 1) + 1, torch.view_as_complex(y.view(2, -1, 2)).abs()

    optimized(Net(function, conv=conv()), torch.randn(2, 4, 6, 6))


def test_writing_to_outputs_changes_nothing_else():
    model = Net(lambda m, x: (m.table[1:], x.clone(), (y := m.conv(x)), y.clone()), conv=conv(), table=torch.randn(3))
    x = torch.randn(2, 4, 5, 5)
    fast = armops.optimize(model, (x,))
    table, copied, y, copy_of_y = fast(x)
    for output in (table, copied, y):
        output.zero_()
    assert x.any()
    assert copy_of_y.any()
    assert_matches(fast, model, x)


def test_a_write_to_an_input_is_kept():
    model, x = nn.Sequential(nn.ReLU(inplace=True), conv()).eval(), torch.randn(2, 4, 5, 5)
    fast = optimized(model, x)
    assert x.min() < 0
    fast(x)
    assert x.min() == 0


Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Box:
    content: torch.Tensor


def test_keyword_inputs_and_structured_outputs():
    def function(m, image, *, extras, gain=1):
        y = m.conv(image) + extras["skip"][0]
        return {"pair": Pair(y.amin(1), y.amax(1) * gain), "rest": [None, "text", y.shape[0]]}

    model, x = Net(function, conv=conv()), torch.randn(1, 4, 5, 5)
    fast = armops.optimize(model, {"image": x, "extras": {"skip": [x]}, "gain": 2})
    x, skip = torch.randn(2, 3, 4, 5, 5)
    assert_matches(fast, model, gain=2, extras={"skip": [skip]}, image=x)
    assert programs(fast) == 1
    assert_matches(fast, model, x, extras={"skip": [skip]}, gain=3)


def test_dataclass_output():
    model, x = Net(lambda m, x: Box(m.conv(x)), conv=conv()), torch.randn(2, 4, 5, 5)
    fast = armops.optimize(model, x)
    assert_matches(lambda x: fast(x).content, model.conv, x)


def test_data_dependent_sizes_and_cond():
    def function(m, x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.linear(x),))
        return m.linear(y[x[:, 0] > 0]).relu()

    model, x = Net(function, linear=nn.Linear(4, 4)), torch.randn(9, 4)
    assert_matches(optimized(model, x), model, -x)


def test_random_operators_are_not_frozen():
    x = torch.randn(2, 4)
    fast = armops.optimize(Net(lambda m, x: m.linear(x) + torch.rand(4), linear=nn.Linear(4, 4)), (x,))
    assert not torch.equal(fast(x), fast(x))


def test_state_in_an_attribute_is_refused():
    def function(m, x):
        previous, m.previous = m.previous, x
        return m.conv(x if previous is None else x + previous)

    model, x = Net(function, conv=conv(), previous=None), torch.zeros(2, 4, 5, 5)
    with pytest.raises(RuntimeError, match="keeps state"):
        armops.optimize(model, (x,))
    assert model.previous is None


def test_symbolically_traced_model():
    optimized(torch.fx.symbolic_trace(nn.Sequential(nn.Sequential(conv())).eval()), torch.randn(2, 4, 5, 5))


def test_empty_batch():
    model = nn.Sequential(conv(), nn.ReLU()).eval()
    assert optimized(model, torch.randn(2, 4, 5, 5))(torch.empty(0, 4, 5, 5)).shape == (0, 4, 5, 5)


def test_inference_mode_and_autocast():
    model, x = Net(lambda m, x: m.linear(x @ x.T), linear=nn.Linear(4, 4)), torch.randn(4, 4)
    with torch.inference_mode(), torch.autocast("cpu"):
        fast = armops.optimize(model, (x.clone(),))
        result = fast(x)
    assert_matches(lambda x: result, model, x)


@torch.inference_mode()
def test_a_model_that_was_made_in_inference_mode():
    optimized(conv().eval(), torch.randn(2, 4, 5, 5))


def test_fast_math_reaches_the_layers():
    model, x = conv(64, 64).eval(), torch.randn(1, 64, 48, 48)
    for fast_math in (False, True):
        [row] = armops.explain(armops.optimize(model, (x,), fast_math=fast_math), (x,))
        assert row.algorithm == armops.plan(armops.conv2d, x, model.weight, padding=1, fast_math=fast_math).algorithm


def test_conversions_are_refused(pair):
    model, fast = pair
    for change in (fast.half, fast.double, lambda: fast.to("meta"), lambda: fast.to_empty(device="cpu")):
        with pytest.raises(RuntimeError, match="frozen module"):
            change()
    assert not fast.float().cpu().to(memory_format=torch.channels_last).train().training
    fast.load_state_dict(fast.state_dict())
    with pytest.raises(RuntimeError, match="weights are fixed"):
        fast.load_state_dict({name: tensor + 1 for name, tensor in fast.state_dict().items()})
    assert_matches(fast, model, torch.randn(1, 3, 32, 32))


def test_bad_calls(pair):
    fast, x = pair[1], torch.randn(1, 3, 32, 32)
    with pytest.raises(TypeError, match=r"torch.float64.*frozen for \[torch.float32"):
        fast(x.double())
    with pytest.raises(RuntimeError, match=r"shapes \[\[1, 5, 32, 32\]\]"):
        fast(torch.randn(1, 5, 32, 32))
    with pytest.raises(RuntimeError, match="on meta"):
        fast(x.to("meta"))
    with pytest.raises(RuntimeError, match="requires a gradient"):
        fast(x.requires_grad_())


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_model_is_refused(jit):
    with pytest.raises(TypeError, match="TorchScript"):
        armops.optimize(jit.script(conv().eval()), (torch.randn(2, 4, 5, 5),))


def test_bad_models():
    x = torch.randn(2, 4, 5, 5)
    with pytest.raises(ValueError, match=r"model.1 is in training mode; call model.eval\(\)"):
        armops.optimize(nn.Sequential(conv()).eval().append(nn.Dropout()), (x,))
    with pytest.raises(ValueError, match="exported in training mode"):
        armops.optimize(torch.export.export(nn.BatchNorm2d(4), (x,)).module(), (x,))
    with pytest.raises(RuntimeError, match=r"(?s)could not trace.*backend='armops'"):
        armops.optimize(Net(lambda m, x: x if x.sum() > 0 else -x), (x,))
    counter = Net(lambda m, x: x * m.count.add_(1))
    counter.register_buffer("count", torch.zeros(()))
    with pytest.raises(RuntimeError, match="changes count on every call"):
        armops.optimize(counter, (x,))
    assert counter.count == 0
    with pytest.raises(TypeError, match="model is a builtin_function"):
        armops.optimize(torch.relu, (x,))
    with pytest.raises(TypeError, match="example_inputs is a int"):
        armops.optimize(conv().eval(), 3)


def test_fixed_size():
    model, x = Classifier(), torch.randn(2, 3, 16, 16)
    fast = armops.optimize(model, (x,), fixed_size=True)
    assert_matches(fast, model, torch.randn_like(x))
    assert_matches(fast, model, image=x)
    for module in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        for shape in [(1, 3, 16, 16), (2, 3, 16, 24)]:
            with pytest.raises(RuntimeError, match="fixed_size=True"):
                module(torch.randn(shape))
    small = armops.quantize(model, [(x,)], dynamic=True, fixed_size=True)
    with pytest.raises(RuntimeError, match="fixed_size=True"):
        small(x[:1])


def test_sizes_that_blow_up_fall_back_to_the_examples():
    def function(m, x):
        for layer in m.layers:  # TensorFlow's "same" padding, in which each size names the one before it four times.
            height, width = (max((math.ceil(size / 2) - 1) * 2 + 3 - size, 0) for size in x.shape[2:])
            x = layer(F.pad(x, (width // 2, width - width // 2, height // 2, height - height // 2)))
        return x

    model = Net(function, layers=nn.ModuleList(conv(stride=2, padding=0) for _ in range(5)))
    with pytest.warns(UserWarning, match=r"traced for the example's, \[\[1, 4, 64, 64\]\]"):
        fast = optimized(model, torch.randn(1, 4, 64, 64))
    assert_matches(fast, model, torch.randn(3, 4, 64, 64))
    assert programs(fast) == 1
    assert_matches(fast, model, torch.randn(1, 4, 75, 64))


def test_tracing_again_warns_with_its_reason():
    model, x = Net(lambda m, x, gain=1: m.conv(x) * gain, conv=conv()), torch.randn(2, 4, 5, 5)
    fast = armops.optimize(model, (x,))
    calls = {
        r"shapes \[\[2, 4, 1, 5\]\]": (x[:, :, :1],),
        r"the argument 'args\[1\]' is new": (x, 2),
        r"strides \[\[100, 1, 20, 4\]\]": (x.contiguous(memory_format=torch.channels_last),),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error", armops.RetraceWarning)
        for reason, args in calls.items():
            with pytest.raises(armops.RetraceWarning, match=reason):
                fast(*args)
    assert programs(fast) == 1
    with pytest.warns(armops.RetraceWarning) as caught:
        fast(x, 2), fast(x, 2)
    assert [warning.filename for warning in caught] == [__file__]


class Described(nn.Conv2d):
    main_input_name = "pixels"

    def describe(self):
        return "a model"


def test_plain_attributes_are_kept(tmp_path):
    model, x = Described(4, 4, 1).half().eval(), torch.randn(2, 4, 5, 5).half()
    model.names, model.config, model.strides = {0: "cat"}, argparse.Namespace(size=5), torch.tensor([8, 16])
    model.head = nn.Identity().eval()
    fast = armops.optimize(model, (x,))
    model.names[0] = "dog"
    armops.save(fast, tmp_path / "model", attributes=["strides"])
    loaded = armops.load(tmp_path / "model")
    for module in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), loaded):
        assert (module.device, module.dtype) == (torch.device("cpu"), torch.float16)
        assert (module.names, module.main_input_name, module.strides.tolist()) == ({0: "cat"}, "pixels", [8, 16])
        assert module is loaded or module.config.size == 5
        for name in ("describe", "head", "weight"):
            with pytest.raises(AttributeError, match=f"'{name}'.*torch_armops.accelerate"):
                getattr(module, name)


def test_errors_name_labels_in_a_batch():
    model, samples = conv().eval(), torch.utils.data.TensorDataset(torch.randn(4, 4, 5, 5), torch.arange(4))
    with pytest.raises(RuntimeError, match=r"(?s)model itself fails.*labels, as a DataLoader yields"):
        armops.quantize(model, torch.utils.data.DataLoader(samples, 2))
    with pytest.raises(RuntimeError, match="It runs without 'label'"):
        armops.optimize(model, {"input": torch.randn(2, 4, 5, 5), "label": torch.arange(2)})
    with pytest.raises(RuntimeError, match=r"model itself fails.*expected input.*4 channels"):
        armops.optimize(model, torch.randn(2, 3, 5, 5))


def test_errors_name_a_decoders_cache():
    class DynamicCache:
        pass

    with pytest.raises(RuntimeError, match=r"decoder's cache.*use_cache=False.*accelerate"):
        armops.optimize(Net(lambda m, x: (x, DynamicCache())), torch.randn(2, 4))
    with pytest.raises(TypeError, match="decoder's cache"):
        armops.optimize(Net(lambda m, x, cache: x), (torch.randn(2, 4), DynamicCache()))


@pytest.mark.emulated
@pytest.mark.parametrize(
    "allocate",
    [lambda x: x.new_zeros(2**58), lambda x: armops.gemm(x[:1, :1].expand(2**23, 1), x[:1, :1].expand(1, 2**23))],
    ids=["torch", "ours"],
)
def test_errors_name_a_lack_of_memory(allocate):
    with pytest.raises(torch.OutOfMemoryError, match="ran out of memory"):
        armops.optimize(Net(lambda m, x: x + allocate(x).sum()), torch.randn(2, 4))
