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


def place_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports_of(path):
    """All that it imports of ours, wherever in the file, each as its path of names within the package."""
    package = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = ["torch_armops", *package[: len(package) - node.level + 1]] if node.level else []
            names = [[*base, *filter(None, (node.module or "").split(".")), each.name] for each in node.names]
        else:
            names = [each.name.split(".") for each in node.names] if isinstance(node, ast.Import) else []
        yield from [tuple(name[1:]) for name in names if name[0] == "torch_armops"]


CPP_PLACES = ["core", "cpu", "kernels", "ops", "runtime", "bindings"]


def test_cpp_includes_point_one_way():
    backwards = []
    for path in [*ROOT.glob("csrc/**/*.h"), *ROOT.glob("csrc/**/*.cpp")]:
        own = CPP_PLACES.index(path.relative_to(ROOT / "csrc").parts[0])
        included = re.findall(r'#include "(\w+)/', path.read_text())
        backwards += [(relative(path), place) for place in included if CPP_PLACES.index(place) > own]
    assert backwards == []


def test_python_imports_point_one_way():
    """The package's own names, such as `optimize`, come last of all."""
    backwards = []
    for path in MODULES:
        allowed = {("__version__",), *[(place,) for place in PYTHON_PLACES[: PYTHON_PLACES.index(place_of(path)) + 1]]}
        backwards += [(relative(path), name) for name in imports_of(path) if name[:1] not in allowed]
    assert backwards == []


@pytest.mark.parametrize("front_end", ["recording", "export", "dynamo"])
def test_a_front_end_knows_no_other_and_calls_the_one_rewrite(front_end):
    paths = list((PACKAGE / "_frontends" / front_end).rglob("*.py"))
    imported = {name for path in paths for name in imports_of(path)}
    assert {name[1] for name in imported if name[0] == "_frontends"} <= {front_end}
    assert imported & {("_rewrite", "pipeline"), ("_rewrite", "pipeline", "rewrite")}
    assert not {name[-1] for name in imported} & {"encode_body", "lower_precision", "apply_quantization", "Target"}


def test_only_the_api_knows_of_older_files():
    knowing = {place_of(path) for path in MODULES for name in imports_of(path) if name[0] == "_compat"}
    assert knowing == {"_compat", "_api"}


def test_no_module_of_ours_is_imported_by_its_name():
    """Only the package's own __init__.py does, to put off what is slow. A pickle may name a step's function too."""
    by_name = []
    for path in MODULES:
        for node in ast.walk(ast.parse(path.read_text())):
            is_call = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__"))
            if is_call and not ast.unparse(node.args[0]).startswith("'torch."):
                by_name.append((place_of(path), ast.unparse(node.args[0])))
    assert by_name == [("_native", "'._C'"), ("_program", "module")]


def test_importing_assigns_to_nothing_that_was_imported():
    """That could hand an earlier place a later one's code, or change torch for the whole process."""
    assigned = []
    for path in [*MODULES, PACKAGE / "__init__.py"]:
        statements = ast.parse(path.read_text()).body
        statements += [inner for each in statements if isinstance(each, ast.If) for inner in each.body]
        targets = [target for each in statements if isinstance(each, ast.Assign) for target in each.targets]
        assigned += [(relative(path), ast.unparse(x)) for x in targets if isinstance(x, ast.Attribute)]
    assert assigned == []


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
