"""The rules that keep the source easy to find one's way in."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import grimp

from tests.harness import ROOT

SOURCES = {path: ast.parse(path.read_text()) for path in (ROOT / "loadgen").rglob("*.py")}


def test_no_folder_holds_more_than_14_modules():
    sizes = Counter(path.parent for path in SOURCES if not path.name.startswith("__"))
    assert [str(folder) for folder, size in sizes.items() if size > 14] == []


def test_no_public_class_name_means_two_things():
    classes = (n for tree in SOURCES.values() for n in tree.body if isinstance(n, ast.ClassDef))
    names = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_modules_import_each_other_even_for_types():
    graph = grimp.build_graph("loadgen", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # or CycleError
