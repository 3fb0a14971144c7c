"""Each layer imports only from those below it, and no imports go in a circle."""

import ast
import importlib.util
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "arrowpipes"
LAYERS = [
    *("_util", "_plan", "_arrow", "_columns", "_storage", "_formats", "_sources", "_flow", "_progress", "_migrate"),
    *("_runtime", "_pipes", "_loading", "hf", "__init__", "_cli", "__main__"),
]


def height(module):
    """The place of a dotted name in LAYERS. A name that is no file or folder is an attribute of __init__."""
    top = [*module.split("."), "__init__"][1]
    if top in LAYERS:
        return LAYERS.index(top)
    assert not (PACKAGE / top).is_dir(), f"add {top} to LAYERS"
    assert not (PACKAGE / f"{top}.py").exists(), f"add {top} to LAYERS"
    return LAYERS.index("__init__")


def imports(module, source):
    """The dotted name of all that is imported, also in functions and for type checking, and whether it is relative."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from ((f"{origin}.{alias.name}", node.level > 0) for alias in node.names)


def violations(module, source):
    own = [(name, relative) for name, relative in imports(module, source) if name.split(".")[0] == "arrowpipes"]
    return [f"{module} imports {name}" for name, relative in own if not relative or height(name) > height(module)]


def sources(folder):
    paths = sorted(folder.rglob("*.py"))
    assert paths
    return {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text("utf-8") for path in paths}


def test_layers_import_downwards_and_relatively():
    assert [found for module, source in sources(PACKAGE).items() for found in violations(module, source)] == []


def import_graph(modules):
    """The modules that each module imports."""
    known = {module.removesuffix(".__init__") for module in modules}
    graph = {}
    for module, source in modules.items():
        imported = {name if name in known else name.rpartition(".")[0] for name, _ in imports(module, source)}
        graph[module.removesuffix(".__init__")] = imported & known
    return graph


def test_no_imports_go_in_a_circle():
    graph = import_graph(sources(PACKAGE))
    graph["arrowpipes._pipes.base"].remove("arrowpipes._pipes")  # its typed methods return its own subclasses
    TopologicalSorter(graph).prepare()


def test_the_check_finds_a_circle():
    modules = {"arrowpipes.a": "from .b import x", "arrowpipes.b": "def late():\n    from . import a"}
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(modules)).prepare()


def test_the_plan_needs_neither_arrow_nor_torch():
    names = {name for module, source in sources(PACKAGE / "_plan").items() for name, _ in imports(module, source)}
    assert not {name.split(".")[0] for name in names} & {"pyarrow", "torch", "torchdata"}


@pytest.mark.parametrize(
    ("module", "source", "allowed"),
    [
        ("arrowpipes._sources.files.source", "from ..._arrow.unify import unify", True),
        ("arrowpipes._formats.text.stream", "from ..._util.extras import require", True),
        ("arrowpipes._sources.__init__", "from . import files", True),
        ("arrowpipes._cli.main", "from .. import ArrowReader", True),
        ("arrowpipes._arrow.unify", "from .._sources import files", False),
        ("arrowpipes._columns.__init__", "def late():\n    from .. import _sources", False),
        ("arrowpipes._sources.files.source", "from ... import ArrowReader", False),
        ("arrowpipes._sources.files.source", "import arrowpipes._plan", False),
        ("arrowpipes._util.extras", "from .._plan import seeds", False),
    ],
)
def test_the_check_tells_good_imports_from_bad(module, source, allowed):
    assert (not violations(module, source)) == allowed
