"""Each kind of package installs outside the checkout, and runs the README's first example."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROBE = """
import importlib.metadata, torch_armops
backend = importlib.metadata.entry_points(group="torch_dynamo_backends")["armops"]
assert callable(backend.load())
print(torch_armops.__file__)
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", cwd=copy)
    return copy


def built(repository, kind, pattern):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", cwd=repository)
    (package,) = repository.glob(f"dist/{pattern}")
    return package


@pytest.fixture(scope="module")
def wheel(repository):
    return built(repository, "wheel", "*.whl")


@pytest.fixture(scope="module")
def sdist(repository):
    return built(repository, "sdist", "*.tar.gz")


@pytest.fixture(scope="module")
def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.fixture
def python(tmp_path):
    """A new environment that borrows this one's torch. A path entry does not bring the editable install along."""
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "venv/bin/python"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git_url"])
def test_installs_and_runs_the_readme_example(kind, request, python, tmp_path):
    options = ["--no-build-isolation", "--no-index", "--no-deps", "--no-cache-dir", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, request.getfixturevalue(kind), cwd=tmp_path)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    installed_at = run(python, "-c", example + PROBE, cwd=tmp_path).splitlines()[-1]
    assert Path(installed_at).is_relative_to(tmp_path)


@pytest.mark.slow
def test_the_wheel_is_abi3_typed_and_small(wheel):
    assert "-cp310-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        metadata = archive.read(next(name for name in sizes if name.endswith("/METADATA"))).decode()
    assert "torch_armops/py.typed" in sizes
    assert sizes["torch_armops/_C.abi3.so"] < 5_000_000
    assert all(name.startswith("torch_armops") for name in sizes)
    assert set(re.findall(r"^Requires-Dist: ([^;\n]*)$", metadata, re.MULTILINE)) == {
        "torch>=2.10",
        "numpy",
        "safetensors>=0.8",
    }


def test_an_old_torch_gets_a_clear_message():
    script = "import torch; torch.__version__ = type(torch.__version__)('2.9.1'); import torch_armops"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("ImportError: torch_armops needs torch 2.10 or later, but torch 2.9.1 is installed\n")


def test_sources_that_are_not_built_say_what_to_do(tmp_path):
    shutil.copytree(ROOT / "torch_armops", tmp_path / "torch_armops", ignore=shutil.ignore_patterns("*.so"))
    # An editable install's finder would supply its own library.
    script = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in str(f)]; import torch_armops"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (
        f"imported from the sources in {tmp_path.resolve()}, which have no compiled" in result.stderr.splitlines()[-1]
    )
