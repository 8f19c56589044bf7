"""Each place depends only on those before it, and torch's private names stay in one file."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "torch_armops"
PYTHON_PLACES = [
    "_torch",
    "_native",
    "_ops",
    "nn",
    "_program",
    "_runtime",
    "_rewrite",
    "_frontends",
    "_compat",
    "_api",
    "_cli",
]
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.relative_to(PACKAGE).parts[0][:2] != "__"]


def relative(path):
    return str(path.relative_to(ROOT))


def imported_places(path):
    package = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = [*package[: len(package) - node.level + 1], *filter(None, (node.module or "").split("."))]
            yield from module[:1] or [name.name for name in node.names]


CPP_PLACES = ["core", "cpu", "kernels", "ops", "runtime", "bindings"]


def test_cpp_includes_point_one_way():
    backwards = []
    for path in [*ROOT.glob("csrc/**/*.h"), *ROOT.glob("csrc/**/*.cpp")]:
        own = CPP_PLACES.index(path.relative_to(ROOT / "csrc").parts[0])
        included = re.findall(r'#include "(\w+)/', path.read_text())
        backwards += [(relative(path), place) for place in included if CPP_PLACES.index(place) > own]
    assert backwards == []


def test_python_imports_point_one_way():
    backwards = []
    for path in MODULES:
        own = PYTHON_PLACES.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        backwards += [(relative(path), place) for place in imported_places(path) if place in PYTHON_PLACES[own + 1 :]]
    assert backwards == []


@pytest.mark.parametrize(
    "pattern",
    [
        r"\btorch(\.\w+)*(?<!\.ops\.aten)(?<!\.ops\.mkl)(?<!\.ops\.mkldnn)(?<!\.ops\.arm)\._[a-zA-Z]",
        r"from torch\b\S* import .*\b_[a-z]",
        r"\.(_op|_opname|_schema|_version|_current_level|_orig_mod|_get_node_type)\b",
        r"\.node\.(hint|_?expr|shape_env)\b",
    ],
)
def test_private_names_of_torch_stay_in_one_file(pattern):
    assert [
        relative(path) for path in MODULES if path.parent.name != "_torch" and re.search(pattern, path.read_text())
    ] == []
