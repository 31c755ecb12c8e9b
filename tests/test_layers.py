"""The package's structure, from its syntax trees: import direction, cycles and class names."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

LAYERS = [
    *("core", "families", "storage", "datasets", "sampling", "learners", "algorithms"),
    *("stats", "plots", "cube", "engine", "dashboard", "diagnosis", "report", "papers"),
    *("study", "cli", "__main__"),
]
"""A module may import from its own layer and from earlier ones."""
INDEPENDENT_LAYERS = {"learners", "stats", "engine"}
"""These never import one another."""


def parse_package(directory):
    """Return the syntax tree and the containing package of each module, by module name."""
    modules = {}
    for path in sorted(directory.rglob("*.py")):
        parts = path.relative_to(directory.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        modules[name] = ast.parse(path.read_text(encoding="utf-8")), ".".join(parts[:-1])
    return modules


def iter_imports(tree, package):
    """Yield (module, name) for each import at any depth; `name` is "" for a plain `import`.

    Importing the root package counts as importing the attributes that are read from it.
    """
    root = package.partition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names if alias.name != root)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == root:
            yield root, node.attr
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


def build_import_graph(directory):
    """Map each module to those that it imports. A lazy export counts as its defining module."""
    modules, lazy_exports = parse_package(directory), defaultdict(dict)
    for stub in directory.rglob("__init__.pyi"):
        package = ".".join(stub.parent.relative_to(directory.parent).parts)
        for module, name in iter_imports(ast.parse(stub.read_text(encoding="utf-8")), package):
            lazy_exports[package][name] = module

    def resolve_import(module, name):
        exports = lazy_exports.get(module, {})
        if f"{module}.{name}" in modules:
            return resolve_import(f"{module}.{name}", "")
        if name in exports:
            return resolve_import(exports[name], name)
        targets = {module} & modules.keys()
        # Importing a whole lazy package gives access to all its exports.
        return targets if name else targets.union(*(resolve_import(module, key) for key in exports))

    return {
        name: {target for pair in iter_imports(*parsed) for target in resolve_import(*pair)}
        - {name}
        for name, parsed in modules.items()
    }


def get_layer(module):
    """A `__main__` module is an entry point, so it is in the last layer wherever its file is."""
    return "__main__" if module.endswith(".__main__") else module.split(".")[1]


def find_layer_violations(graph):
    layers = {module: get_layer(module) for module in graph if "." in module}
    return [
        f"{module} imports {target}"
        for module, layer in layers.items()
        for target in sorted(graph[module] & layers.keys())
        if LAYERS.index(layers[target]) > LAYERS.index(layer)
        or len({layer, layers[target]} & INDEPENDENT_LAYERS) == 2
    ]


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def find_duplicate_classes(directory):
    definitions = defaultdict(list)
    for module, (tree, _) in parse_package(directory).items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                definitions[node.name.lstrip("_")].append(module)
    return {name: modules for name, modules in definitions.items() if len(modules) > 1}


@pytest.fixture(scope="module")
def graph():
    return build_import_graph(ROOT / "bvdask")


def test_every_module_is_in_a_layer(graph):
    assert {get_layer(module) for module in graph if "." in module} <= set(LAYERS)


def test_imports_follow_the_layer_order(graph):
    assert find_layer_violations(graph) == []


def test_there_is_no_import_cycle(graph):
    assert find_cycle(graph) == []


def test_class_names_are_unique():
    assert find_duplicate_classes(ROOT / "bvdask") == {}


def test_violations_are_detected(tmp_path):
    sources = {
        "__init__.py": "__version__ = '1'",
        "core.py": "def load():\n    from .stats import decompose",
        "stats/__init__.py": "",
        "stats/__init__.pyi": "from .terms import decompose as decompose",
        "stats/terms.py": "import example\nexample.__version__, example.core\nclass Plan: ...",
        "engine.py": "import numpy\nfrom example import core, stats\nclass _Plan: ...",
    }
    package = tmp_path / "example"
    (package / "stats").mkdir(parents=True)
    for name, source in sources.items():
        (package / name).write_text(source)
    graph = build_import_graph(package)
    assert find_layer_violations(graph) == [
        "example.core imports example.stats.terms",
        "example.engine imports example.stats",
        "example.engine imports example.stats.terms",
    ]
    assert set(find_cycle(graph)) == {"example.core", "example.stats.terms"}
    assert find_duplicate_classes(package) == {"Plan": ["example.engine", "example.stats.terms"]}
