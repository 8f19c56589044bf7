"""Files that an earlier build saved on x86 give the same results here, on every instruction set."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from graph_helpers import error

import torch_armops as armops
from torch_armops._program.settings import Settings

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "saved" / "version-1"
# The float reference is stock torch's, in float64. 8-bit layers give the same bits everywhere.
TOLERANCES = {"float": 2e-5, "int8": 0, "dynamic": 2e-5}


def assert_as_saved(module, name):
    saved = torch.load(DIRECTORY / "expected.pt")
    assert error(module(saved["input"]), saved[name]) <= TOLERANCES[name]


@pytest.mark.parametrize("name", TOLERANCES)
@pytest.mark.emulated
def test_pickled_module(name, isa):
    assert_as_saved(torch.load(DIRECTORY / f"{name}.pt", weights_only=False), name)


@pytest.mark.parametrize("name", ["float", "int8"])
@pytest.mark.emulated
def test_exported_program(name):
    assert_as_saved(torch.export.load(DIRECTORY / f"{name}.pt2").module(), name)


@pytest.mark.parametrize("name", TOLERANCES)
@pytest.mark.emulated
def test_unknown_weight_format_is_refused(name):
    module = torch.load(DIRECTORY / f"{name}.pt", weights_only=False)
    prepared = [buffer for buffer in module.buffers() if buffer.dtype == torch.uint8]
    assert len(prepared) == 5
    for buffer in prepared:
        version = buffer[4].item()  # It follows the header's four-byte mark.
        buffer[4] = 99
        with pytest.raises(RuntimeError, match="version 99"):
            assert_as_saved(module, name)
        buffer[4] = version


RETRACING = DIRECTORY / "retracing"


def opened(name):
    return torch.load(RETRACING / f"{name}.pt", weights_only=False)


# The references are what version 1 itself gave. In 8 bits, torch's float layers may move a value by one step.
@pytest.mark.parametrize(
    ("name", "tolerance"), [("float", 2e-5), ("float16", 2e-3), ("int8", 4e-3), ("dynamic", 4e-3), ("norms", 2e-5)]
)
def test_pickled_module_traces_again(name, tolerance):
    module, expected = opened(name), opened("expected")
    for input, output in zip(expected["inputs"], expected[name], strict=True):
        assert error(module(input.to(output.dtype)), output) <= tolerance
    assert len(module._programs.all) == 2


def test_pickled_converted_model():
    expected = opened("expected")
    with torch.no_grad():
        assert error(opened("converted")(expected["inputs"][1]), expected["float"][1]) <= 2e-5


def test_state_dict_of_a_frozen_module():
    expected = opened("expected")
    module = armops.optimize(opened("model"), expected["inputs"][0])
    module.load_state_dict(opened("float_state_dict"))
    assert error(module(expected["inputs"][0]), expected["float"][0]) <= 2e-5


@pytest.mark.emulated
def test_prepared_gemm_operands(isa):
    for (a, b, expected), tolerance in zip(opened("prepared_gemm"), (1e-5, 1e-3, 0), strict=True):
        assert error(armops.gemm(a, b), expected) <= tolerance


VERSION_2 = DIRECTORY.with_name("version-2")
# Against what that release gave on x86. Arm rounds the inputs of 16-bit layers too.
VERSION_2_TOLERANCES = {"float": 2e-5, "bfloat16": 2e-2, "int8": 4e-3, "reader-float16": 1e-2, "reader-dynamic": 1e-2}


def assert_as_in_version_2(module, name, count):
    for input, output in torch.load(VERSION_2 / "calls.pt")[name][:count]:
        assert error(module(input), output) <= VERSION_2_TOLERANCES.get(name, 2e-5)


@pytest.mark.parametrize("name", VERSION_2_TOLERANCES)
@pytest.mark.emulated
def test_version_2_file(name, isa):
    assert_as_in_version_2(armops.load(VERSION_2 / f"{name}.safetensors"), name, 1)


@pytest.mark.parametrize("name", ["int8", "reader-float16"])
@pytest.mark.emulated
def test_version_2_exported_program(name):
    assert_as_in_version_2(torch.export.load(VERSION_2 / f"{name}.pt2").module(), name, 1)


@pytest.mark.parametrize("name", [*VERSION_2_TOLERANCES, "accelerated"])
@torch.no_grad()
def test_version_2_pickle_runs_and_traces_again(name):
    assert_as_in_version_2(torch.load(VERSION_2 / f"{name}.pt", weights_only=False), name, 2)


MORE = VERSION_2 / "more"


def more(name):
    return torch.load(MORE / f"{name}.pt", weights_only=False)


def assert_as_the_model(module, tolerance, count=2):
    with torch.no_grad():
        for input, output in more("calls")[:count]:
            assert error(module(input), output) <= tolerance


@pytest.mark.parametrize(("name", "tolerance"), [("converted", 2e-5), ("parametrised", 2e-5), ("float16", 1e-2)])
def test_version_2_pickle_of_assorted_layers(name, tolerance):
    assert_as_the_model(more(name), tolerance)


def test_version_2_pickle_keeps_its_settings():
    assert more("parametrised")._origin.settings == Settings(fast_math=True, algorithm="direct")
    assert_as_the_model(more("fixed"), 2e-5, count=1)
    with pytest.raises(RuntimeError, match="fixed_size=True"):
        assert_as_the_model(more("fixed"), 2e-5)


def test_version_2_accelerated_pickle_keeps_its_precision_and_nested_entries():
    model = more("accelerated")
    entries = [model.forward, model.forward_features, model.block.forward, model.volume.forward]
    assert {entry.recorder.settings for entry in entries} == {Settings(algorithm="direct", precision=torch.bfloat16)}
    assert len({entry.recorder for entry in entries}) == 1
    assert_as_the_model(model, 2e-2)


def test_version_2_file_of_assorted_layers_and_its_pickle():
    assert_as_the_model(armops.load(MORE / "float16.safetensors"), 1e-2, count=1)
    assert_as_the_model(more("loaded"), 1e-2, count=1)


@pytest.mark.parametrize("name", ["float", "converted"])
def test_version_2_exported_program_of_assorted_layers(name):
    assert_as_the_model(torch.export.load(MORE / f"{name}.pt2").module(), 2e-5, count=1)


FREEZERS = {
    "float": lambda model, x: armops.optimize(model, (x,), fixed_size=True),
    "float16": lambda model, x: armops.optimize(model, (x,), precision="float16", fixed_size=True),
    "int8": lambda model, x: armops.quantize(model, [(x,)], fixed_size=True),
    "dynamic": lambda model, x: armops.quantize(model, [(x,)], dynamic=True, fixed_size=True),
}


@pytest.mark.parametrize("name", FREEZERS)
def test_version_2_state_dict(name):
    module = FREEZERS[name](more("model"), more("calls")[0][0])
    module.load_state_dict(more("state_dicts")[name])
    assert_as_the_model(module, 2e-5 if name == "float" else 2e-2, count=1)


def test_version_1_module_that_version_2_saved_again(tmp_path):
    expected, module = opened("expected"), more("from-version-1")
    armops.save(module, tmp_path / "again.safetensors")
    for loaded in map(armops.load, [MORE / "from-version-1.safetensors", tmp_path / "again.safetensors"]):
        assert error(loaded(expected["inputs"][0]), expected["norms"][0]) <= 2e-5
    assert error(module(expected["inputs"][1]), expected["norms"][1]) <= 2e-5


def test_version_1_export_of_a_chain():
    input, output = torch.load(DIRECTORY / "chained-call.pt")
    program = torch.export.load(DIRECTORY / "chained.pt2")
    assert "_conv2d_chain" in str(program.graph) and error(program.module()(input), output) <= 2e-5


def test_old_pickle_opens_before_the_package_is_imported():
    opening = "import pickle, sys; pickle.loads(b'ctorch_armops.' + sys.argv[1].encode() + b'\\nload\\n.')"
    subprocess.run([sys.executable, "-c", opening, "_graph.frozen"], check=True)


def test_unpickled_weights_can_be_written_in_an_accelerated_call(call_by_call):
    """torch's batch norm asks to write to its weights when its input is strided, and these have no allocator."""
    assert_as_the_model(armops.accelerate(more("model")), 2e-5)


def test_version_2_state_dict_of_a_filter_whose_fold_is_no_longer_made():
    box_filter = runpy.run_path(str(VERSION_2.parent / "make_box_filter.py"))["BoxFilter"]
    fast = armops.optimize(box_filter().eval(), (ones := torch.ones(1, 1, 16, 16),))
    with pytest.warns(UserWarning, match="fold that is no longer made"):
        fast.load_state_dict(torch.load(VERSION_2 / "box_filter_state_dict.pt"))
    assert (fast(ones) == 1).all()
