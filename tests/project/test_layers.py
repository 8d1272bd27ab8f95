"""Imports point down the layers of docs/code.md, and form no cycle."""

import ast
import graphlib
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
# From the top. Names on one line may not import each other.
LAYERS = [
    ["loading"],
    ["applications", "plot"],
    ["estimators"],
    ["selection"],
    ["fitting"],
    ["io"],
    ["data"],
    ["tables"],
    ["distributions"],
    ["encodings"],
    ["kernels"],
    ["workers", "limits", "progress_bar"],
    ["arrays", "frozen"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}


@cache
def imports():
    """The library's modules that each one imports, in functions and for type checks too."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / "tfde_em").rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                for name in {alias.name for alias in node.names} - {"__version__"}:
                    inner = f"{node.module}.{name}"
                    graph[module] |= {inner if inner in files else node.module} & files.keys()
    return graph


def package(module):
    return module.removeprefix("tfde_em.").partition(".")[0]


def test_every_package_has_a_layer():
    assert set(map(package, imports())) == {*DEPTHS, "datasets", "tfde_em"}


def test_imports_point_down():
    def allowed(source, target):
        if source in (target, "tfde_em") or (source, target) == ("datasets", "progress_bar"):
            return True
        return source in DEPTHS and target in DEPTHS and DEPTHS[source] < DEPTHS[target]

    upward = [
        f"{module} imports {target}"
        for module, targets in imports().items()
        for target in targets
        if not allowed(package(module), package(target))
    ]
    assert not upward, "\n".join(sorted(upward))


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter(imports()).prepare()
