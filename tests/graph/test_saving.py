"""Copies, pickles, exported programs and AOTInductor packages of converted, optimized and quantised models."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
from graph_helpers import (
    KINDS,
    Classifier,
    Net,
    PadsBySize,
    assert_matches,
    conv,
    layers_run,
    make,
    operators_run,
)
from torch.export import Dim

import torch_armops as armops
from torch_armops._runtime.saving import document

DYNAMIC = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    torch.manual_seed(0)
    return make(request.param, Classifier())


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def exported(model):
    with torch.no_grad():
        return torch.export.export(model, (x := torch.randn(2, 3, 32, 40),), dynamic_shapes=dynamic_sizes(model, x))


def dynamic_sizes(model, x):
    shapes = torch.export.ShapesCollection()
    shapes[x] = DYNAMIC
    return shapes.dynamic_shapes(model, (x,))


def run_in_fresh_process(directory, load, x):
    """The directory has none of the tests' code, so the model's classes cannot be imported."""
    torch.save(x, directory / "input.pt")
    script = f"import torch\n{load}\nwith torch.no_grad(): torch.save(model(torch.load('input.pt')), 'output.pt')"
    subprocess.run([sys.executable, "-c", script], cwd=directory, check=True)
    return torch.load(directory / "output.pt")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_stand_alone(model, duplicate):
    x, original = torch.randn(3, 3, 24, 28), copy.deepcopy(model)
    assert_matches(original, model, x, tolerance=0)
    other = duplicate(original)
    for tensor in original.state_dict().values():
        tensor.zero_()
    assert_matches(other, model, x, tolerance=0)


def test_loaded_module_traces_other_sizes():
    model = PadsBySize()
    loaded = saved_and_loaded(armops.optimize(model, (torch.randn(2, 3, 8, 8),)))
    assert_matches(loaded, model, torch.randn(2, 3, 9, 11))


def test_module_whose_model_cannot_be_pickled():
    model = Net(lambda m, x: m.conv(x)[..., : int(x.shape[2]) // 2], conv=conv())
    loaded = saved_and_loaded(armops.optimize(model, (torch.randn(2, 4, 8, 8),)))
    assert_matches(loaded, model, torch.randn(3, 4, 8, 8))
    with pytest.raises(RuntimeError, match=r"(?s)could not be copied or pickled.*optimize it with them"):
        loaded(torch.randn(2, 4, 6, 6))


@pytest.mark.slow
def test_frozen_module_opens_without_the_model_code(tmp_path):
    model, x = make("quantized", Classifier()), torch.randn(3, 3, 24, 28)
    torch.save(model, tmp_path / "model.pt")
    result = run_in_fresh_process(tmp_path, "model = torch.load('model.pt', weights_only=False)", x)
    assert_matches(lambda x: result, model, x, tolerance=0)


def test_unknown_module_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(document, "FORMAT_VERSION", 99)
        data = pickle.dumps(armops.optimize(conv().eval(), (torch.randn(2, 4, 5, 5),)))
    with pytest.raises(RuntimeError, match="format version 99"):
        pickle.loads(data)


def test_export_with_dynamic_sizes(model, tmp_path):
    torch.export.save(exported(model), tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for shape in [(5, 3, 48, 36), (2, 3, 17, 23)]:
        assert_matches(loaded, model, x := torch.randn(shape))
    assert not {"aten::convolution", "aten::addmm"} & set(operators_run(loaded, x))
    assert_matches(exported(model).run_decompositions().module(), model, x)


@pytest.mark.slow
def test_export_with_named_dimensions_and_strict(model):
    x = torch.randn(2, 3, 32, 40)
    shapes = torch.export.ShapesCollection()
    shapes[x] = {0: Dim("batch", min=1, max=64)}
    for strict in (False, True):
        program = torch.export.export(model, (x,), dynamic_shapes=shapes, strict=strict)
        assert_matches(program.module(), model, torch.randn(5, 3, 32, 40))


@pytest.mark.slow
def test_exported_program_can_be_optimized():
    model, x = Classifier(), torch.randn(2, 3, 32, 40)
    for source in (model, make("converted", model)):
        fast = armops.optimize(exported(source).module(), (x,))
        assert_matches(fast, model, x)
        assert len(layers_run(fast, x)) == 5


@pytest.mark.slow
def test_aot_inductor_in_a_fresh_process(model, tmp_path):
    torch._inductor.aoti_compile_and_package(exported(model), package_path=str(tmp_path / "model.pt2"))
    x = torch.randn(5, 3, 48, 36)
    load = "import torch_armops\nmodel = torch._inductor.aoti_load_package('model.pt2')"
    result = run_in_fresh_process(tmp_path, load, x)
    assert_matches(lambda x: result, model, x)
