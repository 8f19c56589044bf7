"""`tune=True`. No test depends on a real time: a stand-in stopwatch decides which algorithm is the fastest."""

import copy
import pickle

import pytest
import torch
from graph_helpers import Net, assert_matches, conv, error, layers_run
from torch import nn

import torch_armops as armops
from torch_armops._runtime import tuning
from torch_armops._runtime.tuning import Candidate, judge

SQUARE = ["direct", "winograd F(2,3)", "winograd F(4,3)"]


@pytest.fixture
def stopwatch(monkeypatch):
    """Call it with the algorithm that is to win. It returns the set of those that get timed."""
    time_steps = tuning.time_steps
    monkeypatch.setattr(tuning, "_MAX_ROUNDS", 2)

    def favour(winner):
        timed = set()

        def rigged(*args):
            results, steps = time_steps(*args)
            for step in steps:
                timed.add(step.tasks[0].algorithm)
                step.seconds = 1.0 if step.tasks[0].algorithm == winner else 2.0
            return results, steps

        monkeypatch.setattr(tuning, "time_steps", rigged)
        return timed

    return favour


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(conv(32, 32), nn.ReLU(), conv(32, 32, 1), conv(32, 32, groups=32)).eval()
    x, path = torch.randn(1, 32, 12, 12), tmp_path_factory.mktemp("tuning") / "model.safetensors"
    armops.save(armops.optimize(model, (x,), fixed_size=True), path)
    return model, x, path


def algorithms(module, x):
    return [row.algorithm for row in layers_run(module, x)]


@pytest.mark.parametrize("winner", SQUARE)
def test_the_fastest_algorithm_runs_and_is_explained(saved, stopwatch, winner):
    model, x, path = saved
    estimate = algorithms(armops.load(path), x)[0]
    timed = stopwatch(winner)
    fast = armops.load(path, tune=True)
    assert timed == {*SQUARE, "pointwise", "depthwise"}
    assert algorithms(fast, x) == [winner, "pointwise", "depthwise"]
    with torch.no_grad():
        assert error(fast(x), copy.deepcopy(model).double()(x.double())) <= 1e-5
    first, *others = [row.tuning for row in layers_run(copy.deepcopy(fast), x)]
    assert others == ["", ""]
    if winner == estimate:
        assert first.startswith("kept; ") and first.endswith(" was 0.50x as fast")
    else:
        assert first == f"2.00x as fast as the estimate's {estimate}"
    assert f"tuned: {first}" in str(armops.explain(fast, x))


def test_with_the_real_stopwatch_the_results_are_right_and_the_random_state_is_kept(saved):
    model, x, path = saved
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        fast = armops.load(path, tune=True)
    assert torch.equal(torch.get_rng_state(), state)
    assert_matches(fast, model, x)
    assert layers_run(fast, x)[0].tuning


def test_a_timed_winograd_form_overrules_an_estimate_that_prefers_direct(stopwatch):
    model, x = conv(8, 16).eval(), torch.randn(1, 8, 8, 8)
    assert algorithms(armops.optimize(model, (x,), fixed_size=True), x) == ["direct"]
    stopwatch("winograd F(4,3)")
    fast = armops.optimize(model, (x,), fixed_size=True, tune=True)
    assert algorithms(fast, x) == ["winograd F(4,3)"]
    assert_matches(fast, model, x)


@pytest.mark.parametrize("fast_math", [False, True])
def test_inexact_tiles_are_timed_only_with_fast_math(stopwatch, fast_math):
    model, x = conv(32, 32).eval(), torch.randn(1, 32, 24, 24)
    timed = stopwatch("winograd F(6,3)")
    fast = armops.optimize(model, (x,), fixed_size=True, fast_math=fast_math, tune=True)
    assert ("winograd F(6,3)" in timed) == (algorithms(fast, x) == ["winograd F(6,3)"]) == fast_math


def test_a_chosen_algorithm_is_respected_after_loading_too(stopwatch, tmp_path):
    model, x = conv(32, 32).eval(), torch.randn(1, 32, 12, 12)
    timed = stopwatch("winograd F(2,3)")
    fast = armops.optimize(model, (x,), fixed_size=True, algorithm="direct", tune=True)
    armops.save(fast, tmp_path / "model")
    assert algorithms(fast, x) == algorithms(armops.load(tmp_path / "model", tune=True), x) == ["direct"]
    assert timed == set()

    stopwatch("direct")
    forced = Net(lambda self, x: armops.winograd_conv2d(x, self.weight), weight=model.weight)
    assert algorithms(armops.optimize(forced, (x,), fixed_size=True, tune=True), x)[0].startswith("winograd")


@pytest.mark.parametrize("winner", SQUARE[1:])
def test_weights_of_one_sign_stay_direct(stopwatch, winner):
    model, x = conv(32, 32, bias=False).eval(), torch.rand(1, 32, 12, 12)
    nn.init.ones_(model.weight)
    x[..., 5:] = 0
    stopwatch(winner)
    fast = armops.optimize(model, (x,), fixed_size=True, tune=True)
    assert [(row.algorithm, row.tuning) for row in layers_run(fast, x)] == [("direct", "")]
    assert not fast(x)[..., 6:].any()


@pytest.mark.parametrize(
    ("layer", "shape", "winner"),
    [
        (lambda: nn.Conv1d(32, 32, 3), (1, 32, 50), "winograd F(2,3)"),
        (lambda: nn.Conv3d(16, 32, 3, padding=1), (1, 16, 3, 8, 8), "winograd F(2,3)"),
        (lambda: conv(32, 32, 5, dilation=2).bfloat16(), (2, 32, 20, 20), "winograd F(2,5)"),
    ],
)
def test_other_ranks_and_types_are_tuned(stopwatch, layer, shape, winner):
    model = layer().eval()
    x = torch.randn(shape).to(model.weight.dtype)
    stopwatch(winner)
    fast = armops.optimize(model, (x,), fixed_size=True, tune=True)
    assert algorithms(fast, x) == [winner]
    with torch.no_grad():
        assert error(fast(x), model.double()(x.double())) <= (1e-5 if x.dtype == torch.float32 else 8e-3)


def test_a_model_with_nothing_to_time_is_unchanged():
    model, x = nn.Sequential(nn.ConvTranspose2d(4, 4, 3), nn.Linear(6, 6)).eval(), torch.randn(1, 4, 4, 4)
    assert_matches(armops.optimize(model, (x,), fixed_size=True, tune=True), model, x)


@pytest.mark.slow
def test_tracing_again_keeps_the_tuned_weights(stopwatch):
    model = Net(lambda self, x: self.conv(x[:, :, int(x.shape[2]) % 2 :]), conv=conv(32, 32))
    x = torch.randn(1, 32, 16, 16)
    stopwatch("winograd F(2,3)")
    fast = armops.optimize(model, (x,), tune=True)
    other = torch.randn(1, 32, 17, 17)
    with pytest.warns(armops.RetraceWarning):
        assert_matches(fast, model, other)
    assert [(row.algorithm, bool(row.tuning)) for row in layers_run(fast, other)] == [("winograd F(2,3)", True)]


def test_files_and_pickles_hold_no_machines_choices(saved, stopwatch, tmp_path):
    _, x, path = saved
    plain = armops.load(path)
    stopwatch(next(each for each in SQUARE if each != algorithms(plain, x)[0]))
    fast = armops.load(path, tune=True)
    armops.save(fast, tmp_path / "again")
    for opened in (armops.load(tmp_path / "again"), pickle.loads(pickle.dumps(fast))):
        assert torch.equal(opened(x), plain(x))
        assert not any(row.tuning for row in layers_run(opened, x))


def test_a_state_dict_of_the_same_weights_loads_whatever_their_form(saved, stopwatch):
    _, x, path = saved
    plain = armops.load(path)
    stopwatch(next(each for each in SQUARE if each != algorithms(plain, x)[0]))
    fast = armops.load(path, tune=True)
    before = fast(x)
    fast.load_state_dict(plain.state_dict())
    assert torch.equal(fast(x), before)

    state = copy.deepcopy(plain.state_dict())
    name = next(name for name, tensor in fast.state_dict().items() if not torch.equal(tensor, state[name]))
    state[name][64] ^= 1  # The last bit of the first weight.
    with pytest.raises(RuntimeError, match="state_dict changes"):
        fast.load_state_dict(state)


@pytest.mark.parametrize(
    ("seconds", "wins"),
    [
        ([0.9, 1.8, 0.9, 2.7], True),
        ([0.99, 1.98, 0.99, 2.97], False),  # Too close to call.
        ([0.1, 2.2, 1.1, 3.3], False),  # One lucky round.
        ([0.5, 1.0, 1.1, 3.1], False),  # Ahead in only half of them.
        ([1.1, 1.5, 1.05, 2.0], False),  # Ahead only while the machine was busy.
    ],
)
def test_the_estimate_gives_way_only_to_a_clear_and_steady_gain(seconds, wins):
    estimated, rival = Candidate(None, "direct", [1.0, 2.0, 1.0, 3.0]), Candidate(None, "winograd", seconds)
    assert judge(estimated, [rival])[0] is (rival if wins else estimated)


def test_tune_must_be_a_bool(saved):
    model, x, path = saved
    for call in (lambda: armops.load(path, tune="no"), lambda: armops.optimize(model, (x,), tune="no")):
        with pytest.raises(TypeError, match="tune is 'no'; it must be True or False"):
            call()


def test_an_empty_example_has_nothing_to_time():
    model, x = nn.Conv2d(32, 32, 3).eval(), torch.randn(0, 32, 12, 12)
    assert armops.optimize(model, (x,), tune=True)(x).shape == (0, 32, 10, 10)
