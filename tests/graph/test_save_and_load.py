"""`armops.save` and `armops.load`: what comes back, how large the file is, and which files are refused."""

import collections
import dataclasses
import io
import json
import os
import random
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from graph_helpers import Classifier, Net, PadsBySize, assert_matches, conv, error, make, norm, reloaded
from torch import nn

import torch_armops as armops
from torch_armops._ops.convolution import Convolution
from torch_armops._ops.planning import plan_convolution
from torch_armops._runtime.saving import operators, weights

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "saved" / "version-1"
DOCUMENT, CHECKSUM, VERSION = (f"torch_armops.{key}" for key in ("document", "checksum", "version"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="module")
def classifier():
    torch.manual_seed(0)
    return make("optimized", Classifier())


def metadata_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


def rewrite(path, change):
    """Edits the document, and gives it a checksum that matches."""
    metadata, blocks = metadata_of(path), safetensors.torch.load(path.read_bytes())
    document = json.loads(metadata[DOCUMENT])
    change(document)
    text = json.dumps(document)
    path.write_bytes(
        safetensors.torch.save(blocks, metadata | {DOCUMENT: text, CHECKSUM: f"{zlib.crc32(text.encode()):08x}"})
    )


def first_step(document):
    return document["programs"][0]["body"]["steps"][0]


@pytest.mark.parametrize("kind", ["optimized", "quantized", "dynamic"])
def test_loaded_module_is_the_saved_one(kind, classifier, path):
    module = classifier if kind == "optimized" else make(kind, Classifier())
    loaded = reloaded(module, path)
    for shape in [(1, 3, 32, 32), (3, 3, 24, 29)]:
        assert_matches(loaded, module, x := torch.randn(shape), tolerance=0)
    rows = [[(row.name, row.algorithm, row.fused) for row in armops.explain(each, x)] for each in (loaded, module)]
    assert rows[0] == rows[1]
    document = metadata_of(path)[DOCUMENT]
    assert not any(text in document for text in ("torch_armops", "graph_helpers", "shapes[", "operator:"))
    armops.save(loaded, path)
    assert metadata_of(path)[DOCUMENT] == document


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8])
@pytest.mark.emulated
def test_preparing_is_undone_exactly(dtype, isa):
    draw = random.Random(0)

    def values(*shape):
        return torch.randn(shape).to(dtype) if dtype.is_floating_point else torch.randint(256, shape).to(dtype)

    for _ in range(30):
        groups, outputs, inputs = draw.choice([1, 1, 3, 17]), draw.choice([1, 2, 16, 35]), draw.choice([1, 1, 5, 32])
        weight = values(groups * outputs, inputs, *draw.choice([(1, 1), (3, 3), (5, 5), (1, 7), (6, 2)]))
        layer = Convolution.of_conv2d(weight.shape, groups=groups, fast_math=bool(draw.randrange(2)))
        shape = (1, groups * inputs, 30, 30)
        form = plan_convolution(torch.empty(shape, dtype=dtype), weight, layer).form
        prepared = torch.ops.arm._prepare_convolution(weight, groups, form)
        plain, recipe = weights.unprepare(prepared, weights.Use(layer, shape))
        assert plain.dtype == dtype and torch.equal(plain, weight)
        assert torch.equal(weights.prepare(plain, recipe), prepared)
        matrix = values(outputs, inputs)
        assert torch.equal(weights.unprepare(torch.ops.arm._prepare_gemm(matrix.t()), weights.Use(None, ()))[0], matrix)


def test_files_are_as_small_as_the_weights(path):
    model = nn.Sequential(conv(64, 64), norm(64), nn.ReLU(), conv(64, 70)).eval()
    fast, pickled = armops.optimize(model, torch.randn(1, 64, 40, 40)), io.BytesIO()
    size = sum(parameter.nbytes for parameter in model.parameters())
    assert sum(buffer.nbytes for buffer in fast.buffers()) > 2 * size
    armops.save(fast, path)
    torch.save(fast, pickled)
    assert path.stat().st_size <= 1.05 * size and len(pickled.getvalue()) <= 1.05 * size


def test_tied_weights_are_stored_once(path):
    def forward(m, tokens):
        x = F.linear(F.linear(m.embedding(tokens), m.embedding.weight), m.embedding.weight.t())
        return x, F.conv1d(x.mT, m.taps), F.conv1d(x.mT, m.taps, stride=2)

    model, tokens = (
        Net(forward, embedding=nn.Embedding(500, 96), taps=torch.randn(96, 96, 3)),
        torch.randint(500, (2, 7)),
    )
    assert_matches(reloaded(armops.optimize(model, tokens), path), model, tokens)
    assert path.stat().st_size <= 1.05 * sum(parameter.nbytes for parameter in model.parameters())


def test_algorithms_are_chosen_at_load(path):
    model, x = conv(64, 64).eval(), torch.randn(1, 64, 40, 40)

    def algorithm(module):
        return armops.explain(module, x)[0].algorithm

    assert "winograd" in algorithm(reloaded(armops.optimize(model, x), path))
    [entry] = [entry for entry in json.loads(metadata_of(path)[DOCUMENT])["tensors"] if "prepare" in entry]
    assert entry["shape"] == [64, 64, 3, 3] and entry["prepare"].keys() == {"convolution", "transposed", "tuned_for"}
    rewrite(path, lambda document: document["tensors"][0]["prepare"].update(tuned_for=[1, 64, 1, 1]))
    assert "winograd" not in algorithm(armops.load(path))
    assert_matches(armops.load(path), model, x)


def test_sizes_beyond_the_saved_graphs(path):
    model = PadsBySize()
    fast = armops.optimize(model, torch.randn(2, 3, 8, 8))
    fast(torch.randn(2, 3, 9, 11))
    loaded = reloaded(fast, path)
    for shape in [(2, 3, 8, 8), (5, 3, 8, 8), (2, 3, 9, 11)]:
        assert_matches(loaded, model, torch.randn(shape))
    with pytest.raises(RuntimeError, match=r"\[2, 3, 12, 13\].*armops.load"):
        loaded(torch.randn(2, 3, 12, 13))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Result:
    pair: Pair
    label: str


def test_classes_come_back_as_tuples_and_dicts(path):
    def forward(m, pair, *, scale):
        y = m.conv(pair.first) * scale + pair.second
        return Result(Pair(y, None), "cat"), collections.OrderedDict(out=y + 1), y.max(1), [float("-inf"), torch.int8]

    model, x = Net(forward, conv=conv()), torch.randn(2, 4, 5, 5)
    loaded = reloaded(armops.optimize(model, {"pair": Pair(x, x + 1), "scale": 2.0}), path)

    def expected(**inputs):
        result, *rest = model(pair=Pair(*inputs["pair"]), scale=inputs["scale"])
        return {"pair": tuple(result.pair), "label": "cat"}, *rest

    assert_matches(loaded, expected, pair=(x, x * 3), scale=2.0)
    assert_matches(loaded, expected, pair=Pair(x, x * 3), scale=2.0)


def test_operators_and_constants_of_many_kinds(path):
    def forward(m, x):
        y = m.group(m.conv(m.norm(x).sin()))
        y = torch.cond(y.sum() > 0, lambda y: y.cos(), lambda y: y - 1, (y,))
        rows = F.interpolate(y, scale_factor=2.0).flatten(2).mT[:, : x.shape[2] // 2 + 1]
        spectrum = torch.fft.rfft(m.lstm(rows)[0]) * m.phase
        x.mul_(2)
        return spectrum.abs().masked_fill(m.mask.expand(7, 3)[0], float("inf")).tanh(), rows @ m.matrix.t()[:, ::2]

    model = Net(forward, conv=conv(), norm=norm(4), group=nn.GroupNorm(2, 4), matrix=torch.randn(6, 4))
    model.lstm = nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True).eval()
    model.register_buffer("phase", torch.randn(3, dtype=torch.complex128))
    model.register_buffer("mask", torch.tensor([True, False, False]))
    x = torch.randn(2, 4, 6, 6)
    fast = armops.optimize(model, x.clone())
    loaded = reloaded(fast, path)
    assert_matches(loaded, fast, x, tolerance=1e-6)
    loaded(written := x.clone())
    assert torch.equal(written, 2 * x)


def test_bags_and_norms_without_statistics(path):
    model = nn.Sequential(nn.EmbeddingBag(9, 6), nn.Linear(6, 4), nn.BatchNorm1d(4, track_running_stats=False)).eval()
    tokens = torch.randint(9, (5, 3))
    assert_matches(reloaded(armops.optimize(model, tokens), path), model, tokens)


@pytest.mark.parametrize("name", ["float", "float16", "int8", "dynamic", "norms"])
def test_version_1_modules_can_be_saved(name, path):
    old = torch.load(VERSION_1 / "retracing" / f"{name}.pt", weights_only=False)
    expected = torch.load(VERSION_1 / "retracing" / "expected.pt")
    x = expected["inputs"][0].to(expected[name][0].dtype)
    assert error(reloaded(old, path)(x), old(x)) <= 1e-6


def test_version_1_module_still_traces_after_another_pickling(tmp_path):
    path = tmp_path / "model.pt"
    torch.save(torch.load(VERSION_1 / "retracing" / "float.pt", weights_only=False), path)
    expected = torch.load(VERSION_1 / "retracing" / "expected.pt")
    assert error(torch.load(path, weights_only=False)(expected["inputs"][1]), expected["float"][1]) <= 2e-5


def test_every_listed_operator_exists():
    for packet in operators._PACKETS["aten"]:
        overloads = getattr(torch.ops.aten, packet).overloads()
        assert any(operators.allowed(f"aten.{packet}.{overload}") for overload in overloads), packet


def test_unlisted_operator_is_refused_by_save_but_pickles(path):
    model, x = Net(lambda m, x: torch.special.bessel_j0(m.conv(x)), conv=conv()), torch.randn(2, 4, 5, 5)
    fast = armops.optimize(model, x)
    path.write_bytes(b"older")
    with pytest.raises(ValueError, match=r"aten.special_bessel_j0.default.*torch.save"):
        armops.save(fast, path)
    assert path.read_bytes() == b"older"
    torch.save(fast, path := path.with_name("model.pt"))
    assert_matches(torch.load(path, weights_only=False), model, x)
    with pytest.raises(ValueError, match=r"try torch\.load"):
        armops.load(path)


def test_failed_write_leaves_the_old_file(classifier, path, monkeypatch):
    def fills_the_disk(tensors, draft, metadata):
        Path(draft).write_bytes(b"half")
        raise safetensors.SafetensorError("No space left on device")

    path.write_bytes(b"older")
    monkeypatch.setattr(safetensors.torch, "save_file", fills_the_disk)
    with pytest.raises(OSError, match="No space left"):
        armops.save(classifier, path)
    assert path.read_bytes() == b"older" and list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_permissions_and_loaded_modules(classifier, path):
    loaded, link = reloaded(classifier, path), path.with_name("link")
    path.with_name("ordinary").touch()
    assert path.stat().st_mode == path.with_name("ordinary").stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    armops.save(loaded, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    loaded = armops.load(link)
    path.write_bytes(b"")
    assert_matches(loaded, classifier, torch.randn(1, 3, 16, 16), tolerance=0)


def test_bad_arguments(classifier, path):
    with pytest.raises(TypeError, match="module is a Conv2d"):
        armops.save(conv(), path)
    with pytest.raises(TypeError, match="path is a BytesIO"):
        armops.save(classifier, io.BytesIO())
    with pytest.raises(ValueError, match="must name a file"):
        armops.save(classifier, path.parent)
    with pytest.raises(FileNotFoundError, match="no directory"):
        armops.save(classifier, path / "model")
    with pytest.raises(FileNotFoundError):
        armops.load(path)
    safetensors.torch.save_file(conv().state_dict(), path)
    with pytest.raises(ValueError, match="tensors but no program"):
        armops.load(path)


def test_newer_file_is_refused(classifier, path):
    armops.save(classifier, path)
    path.write_bytes(safetensors.torch.save({}, metadata_of(path) | {VERSION: "99"}))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        armops.load(path)


def test_truncated_and_altered_files_are_refused(classifier, path):
    armops.save(classifier, path)
    whole, draw = path.read_bytes(), random.Random(0)
    padding = range(
        len(whole[: 8 + int.from_bytes(whole[:8], "little")].rstrip()), 8 + int.from_bytes(whole[:8], "little")
    )
    places = [place for place in [*range(12), *draw.sample(range(len(whole)), 400)] if place not in padding]
    for place in places:
        altered = bytearray(whole)
        altered[place] ^= 1 << draw.randrange(8)
        for data in (altered, whole[:place], whole + whole[place:]):
            path.write_bytes(data)
            with pytest.raises(ValueError, match=path.name):
                armops.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *[
            (lambda d, name=name: first_step(d).update(operator=name), "not among the operators")
            for name in (
                *["aten.from_file.default", "aten.save.default", "aten._unsafe_index.Tensor", "aten.add.out"],
                *["aten._reshape_alias.default", "aten.add.t", "aten.add.__call__", "math:floor", "arm.__class__.mro"],
            )
        ],
        (lambda d: first_step(d)["arguments"].update({"x=print(1),y": 1}), "its schema here is"),
        (lambda d: first_step(d).update(unlisted="math:floor", keywords={}, operator=""), "not among the operators"),
        (lambda d: first_step(d)["arguments"].update(input={"value": "0;print(1)"}), "must be of type int"),
        (lambda d: first_step(d)["arguments"].update(input={"value": 1}), "from 0 to 0"),
        (lambda d: first_step(d)["arguments"].update(input={"object": 0}), "'object'"),
        (lambda d: first_step(d)["arguments"].update(input={"buffer": "gone"}), "not stored"),
        (lambda d: first_step(d)["arguments"].update(input={"device": "cuda"}), "'cuda'"),
        (lambda d: first_step(d)["arguments"].update(input=None), "input is None; it must be of type Tensor"),
        (lambda d: d["programs"][0].update(seal=["salt"]), "not valid"),
        (lambda d: d["programs"][0].update(guards=["print(1)"]), "must be of type list"),
        (lambda d: d["programs"][0].update(guards=[["print", 1]]), "not a known operation"),
        (lambda d: d["programs"][0].update(guards=[["size", 0, 4]]), "from 0 to 3"),
        (lambda d: d["programs"][0].update(outputs={"pathlib.Path": []}), "does not know"),
        (lambda d: d["programs"][0]["body"].update(inputs=10**12), "number of inputs"),
        (lambda d: d["tensors"][0].update(shape=[2**30, 3, 3, 3]), "bytes"),
        (lambda d: d["tensors"][0].update(shape=[2**20, 432], strides=[0, 1]), "bytes"),
        (lambda d: d["tensors"][0]["prepare"].update(tuned_for=[2**30, 3, 2**30, 2**30]), "overflow"),
        (lambda d: d["tensors"][0]["prepare"]["convolution"].update(out_channels=2**30), "shape"),
    ],
)
def test_invalid_contents_are_refused_despite_their_checksum(classifier, path, change, message):
    armops.save(classifier, path)
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        armops.load(path)


def test_any_edit_of_the_document_loads_or_is_refused(classifier, path, capfd):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    def edit(document):
        node, key = draw.choice(list(places(document)))
        node[key] = draw.choice([None, True, -1, 0, 2**31 - 1, 2**62, 10**30, 1.5, "print('ran')", [], {}, [[2**40]]])

    armops.save(classifier, path)
    whole, draw, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        path.write_bytes(whole)
        rewrite(path, edit)
        try:
            armops.load(path)
        except ValueError as refusal:
            assert path.name in str(refusal)
            refused += 1
    assert refused > 150 and capfd.readouterr().out == ""


FORKS = """
import os, signal, sys, torch, torch_armops as armops
torch.set_num_threads(2)
modules = [armops.load("model.safetensors"), torch.load("model.pt", weights_only=False)]
assert "torch._dynamo" not in sys.modules
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if all(module(torch.ones(1, 128, 64, 64)).isfinite().all() for module in modules) else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_child_forked_after_load_runs_on_two_threads(path):
    fast = armops.optimize(conv(128, 128).eval(), torch.randn(1, 128, 64, 64))
    armops.save(fast, path)
    torch.save(fast, path.with_name("model.pt"))
    environment = os.environ | {"PYTHONPATH": str(Path(armops.__file__).parents[1]), "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORKS], cwd=path.parent, env=environment, check=True)
