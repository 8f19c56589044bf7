"""A saved file holds nothing private, serves only the calls that it was traced for, and harms no other file."""

import collections
import contextlib
import dataclasses
import errno
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from graph_helpers import Net, reloaded
from torch import nn
from torch.utils import _pytree as pytree

import torch_armops as armops

X = torch.arange(16.0).view(2, 8)
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acts as another user")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def frozen(function, *args, **kwargs):
    return armops.optimize(Net(function, layer=nn.Linear(8, 4)), kwargs or args, fixed_size=True)


@pytest.fixture(scope="module")
def described():
    def forward(m, x):
        m.last_input = x
        return m.layer(x)

    model = Net(forward, layer=nn.Linear(8, 4))
    model.checkpoint, model.token, model.threshold = "SECRET/best.ckpt", "SECRET-token", 0.25
    model.names, model.stride, model.device_handle = {0: "cat", 1: "n/a", 2: "/"}, torch.tensor([8.0]), object()
    model.default_cfg = "SECRET.yaml"
    model.pretrained_cfg = {"mean": (0.5, 0.4), "interpolation": "bicubic", "file": "SECRET.pth", "url": "s3://SECRET"}
    model.config = {
        **{"size": 8, "_name_or_path": "/home/SECRET", "key": "SECRET", "files": ["SECRET"], "model_type": "/SECRET"},
        **{"id2label": {0: "cat"}, "scores": {"SECRET/a.png": 1}, "text": {"layers": 2, "cache_dir": "SECRET"}},
    }
    model(torch.full((2, 8), 1234.5))
    return armops.optimize(model, X, fixed_size=True)


def test_only_harmless_attributes_are_kept(described, path):
    loaded = reloaded(described, path)
    assert b"SECRET" not in path.read_bytes() and torch.tensor(1234.5).numpy().tobytes() not in path.read_bytes()
    assert (loaded.names, loaded.stride.tolist(), loaded.dtype) == ({0: "cat", 1: "n/a", 2: "/"}, [8], torch.float32)
    assert loaded.pretrained_cfg == {"mean": (0.5, 0.4), "interpolation": "bicubic"}
    assert loaded.config == {"size": 8, "id2label": {0: "cat"}, "scores": {}, "text": {"layers": 2}}
    with pytest.raises(AttributeError, match=r"attributes=\('threshold',\)"):
        _ = loaded.threshold
    assert described.config["key"] == "SECRET"


def test_named_attributes_are_kept_whole(described, path):
    loaded = reloaded(described, path, attributes=iter(["threshold", "config"]))
    assert (loaded.threshold, loaded.config, loaded.names) == (0.25, described.config, described.names)
    assert reloaded(loaded, path, attributes="threshold").threshold == 0.25
    assert b"SECRET" not in path.read_bytes()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (["treshold"], "attributes holds 'treshold'; .*'threshold'"),
        ([["names"]], r"attributes holds \['names'\]"),
        (["device_handle"], "whose value a file cannot hold"),
        (True, "attributes is True"),
    ],
)
def test_bad_attributes(described, path, attributes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        armops.save(described, path, attributes=attributes)
    assert not path.exists()


@dataclasses.dataclass
class Sample:
    scan: torch.Tensor
    path: str


def annotate(m, batch):
    batch["result of " + batch["path"]] = m.layer(batch["scan"])


def asserting(m, x, path):
    torch._assert_async(x.sum() > 0, f"{path} is blank")
    return m.layer(x)


# Each is a model, and its call for a given string.
CALLS_WITH_TEXT = {
    "loader": (lambda m, batch: m.layer(batch["scan"]), lambda text: ({"scan": X, "path": [text]},)),
    "key": (lambda m, scans: {key: m.layer(x) for key, x in scans.items()}, lambda text: ({(text, 0): X},)),
    "derived": (lambda m, x, path: (m.layer(x), path, Path(path).stem.lower()), lambda text: (X, text)),
    "dataclass": (lambda m, sample: [m.layer(sample.scan), sample.path], lambda text: (Sample(X, text),)),
    "updated": (annotate, lambda text: ({"scan": X, "path": text},)),
    "assertion": (asserting, lambda text: (X, text)),
}


@pytest.mark.parametrize("name", CALLS_WITH_TEXT)
@torch.no_grad()
def test_the_examples_strings_are_compared_but_not_kept(name, path):
    function, call = CALLS_WITH_TEXT[name]
    fast = frozen(function, *call("scans/SECRET.dcm"))
    pickled, files = pickle.dumps(fast), []
    modules = [reloaded(fast, path), pickle.loads(pickled)]
    for index in range(2):
        files.append(path.read_bytes())
        modules.append(reloaded(modules[index], path))
    assert not any(b"secret" in data.lower() for data in (pickled, *files, path.read_bytes()))
    for module in modules:
        if module is not modules[1]:  # That may trace again.
            with pytest.raises(RuntimeError, match=r"a string or a dict's key in .* is new"):
                module(*call("scans/other.dcm"))
        ours, theirs = call("scans/SECRET.dcm"), call("scans/SECRET.dcm")
        assert repr((module(*ours), ours)) == repr((fast(*theirs), theirs))


def test_digests_are_salted(path):
    fast = frozen(lambda m, x, text: m.layer(x), X, "yes")
    seals = [reloaded(fast, path)._programs.all[0].interface.seal for _ in range(2)]
    assert set(seals[0]).isdisjoint(seals[1])


def test_each_graph_keeps_its_own_strings(path):
    model = Net(lambda m, x, mode: (m.layer(x).roll(len(mode)), mode.upper()), layer=nn.Linear(8, 4))
    fast = armops.optimize(model, {"x": X, "mode": "twice"})
    with pytest.warns(armops.RetraceWarning):
        fast(x=X, mode="SECRET")
    loaded = reloaded(fast, path)
    assert b"SECRET" not in path.read_bytes() and b"twice" not in path.read_bytes()
    for mode in ("SECRET", "twice", "SECRET"):
        assert repr(loaded(x=X, mode=mode)) == repr(fast(x=X, mode=mode))


def test_a_sealed_module_compiles_whole(path):
    fast = frozen(lambda m, batch: {"y": m.layer(batch["x"]).tril(), "id": batch["id"]}, {"x": X, "id": "a"})
    compiled = torch.compile(reloaded(fast, path), fullgraph=True, backend="eager")
    for _ in range(2):
        assert repr(compiled({"x": X, "id": "a"})) == repr(fast({"x": X, "id": "a"}))


def test_what_lies_between_a_constants_elements_is_not_kept(path):
    model = nn.Linear(8, 4).eval()
    model.stride = torch.tensor([8.0, 1234.5, 16.0])[::2].expand(4, 2)
    assert torch.equal(reloaded(armops.optimize(model, X, fixed_size=True), path).stride, model.stride)
    assert torch.tensor(1234.5).numpy().tobytes() not in path.read_bytes()


def test_named_tuples_must_have_the_examples_fields(path):
    example = collections.namedtuple("Example", "before after")(X, X + 1)
    loaded = reloaded(frozen(lambda m, pairs: pairs[0].after - pairs[0].before, [example]), path)
    for module in (loaded, reloaded(loaded, path), pickle.loads(pickle.dumps(loaded))):
        for pair in (tuple(example), collections.namedtuple("Served", "before after")(X, X + 1)):
            assert torch.equal(module([pair]), torch.ones(2, 8))
        for fields in ("after before", "left right"):
            with pytest.raises(RuntimeError, match=r"the example's had the fields \['before', 'after'\]"):
                module([collections.namedtuple("Served", fields)(X, X + 1)])


class Reading:
    def __init__(self, values, unit):
        self.values, self.unit = values, unit


pytree.register_pytree_node(Reading, lambda x: ([x.values], x.unit), lambda items, unit: Reading(*items, unit))


def test_other_classes_must_have_the_examples_context(path):
    loaded = reloaded(frozen(lambda m, x: x.values * len(x.unit), Reading(X, "SECRET")), path)
    assert b"SECRET" not in path.read_bytes()
    assert torch.equal(loaded(Reading(X, "SECRET")), 6 * X) and torch.equal(loaded((X,)), 6 * X)
    with pytest.raises(RuntimeError, match="is not the example's"):
        loaded(Reading(X, "mm"))


@pytest.fixture
def shared_path():
    """In a folder that anyone may write to."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder, "model.safetensors")


@contextlib.contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def test_a_write_protected_file_is_left_alone(described, path):
    path.write_bytes(b"released")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="write-protected"):
        armops.save(described, path)
    assert path.read_bytes() == b"released" and list(path.parent.iterdir()) == [path]


@needs_root
def test_a_file_that_only_its_owner_may_write_is_left_alone(described, shared_path):
    armops.save(described, shared_path)
    shared_path.write_bytes(b"released")
    shared_path.chmod(0o644)
    with as_nobody(), pytest.raises(PermissionError):
        armops.save(described, shared_path)
    assert shared_path.read_bytes() == b"released"


@needs_root
@pytest.mark.parametrize("user", [contextlib.nullcontext, as_nobody])
@pytest.mark.parametrize("old_size", [10, 100_000])
def test_a_file_keeps_its_owner(described, shared_path, user, old_size):
    armops.save(described, shared_path)
    shared_path.write_bytes(bytes(old_size))
    os.chown(shared_path, 4321, 4322)
    shared_path.chmod(0o666)
    with user():
        armops.save(described, shared_path)
    status = shared_path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (4321, 4322, 0o666)
    assert torch.equal(armops.load(shared_path)(X), described(X))


@needs_root
def test_a_full_disk_leaves_another_users_file_whole(described, shared_path, monkeypatch):
    def fills_the_disk(source, file):
        file.write(source.read(5))
        raise OSError(errno.ENOSPC, "No space left on device")

    armops.save(described, shared_path)
    shared_path.write_bytes(b"older")
    shared_path.chmod(0o666)
    monkeypatch.setattr(shutil, "copyfileobj", fills_the_disk)
    with as_nobody(), pytest.raises(OSError, match="No space left"):
        armops.save(described, shared_path)
    assert shared_path.read_bytes() == b"older"
