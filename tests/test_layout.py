"""The rules that keep the source easy to find one's way in."""

import ast
import re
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


def _is_condition(node):
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) in ("bool", "any", "all", "isinstance")
    negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return negated or isinstance(node, ast.Compare)


def _hides_an_if(node):
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        sides = node.left, node.right
        written = ast.List | ast.Tuple | ast.JoinedStr | ast.ListComp
        listed = any(
            isinstance(s, written) or isinstance(getattr(s, "value", 0), str) for s in sides
        )
        return listed and any(map(_is_condition, sides))
    if isinstance(node, ast.For | ast.comprehension) and isinstance(node.iter, ast.IfExp):
        return {"()", "[]"} & {ast.unparse(node.iter.body), ast.unparse(node.iter.orelse)}
    return False


def test_conditions_are_written_as_ifs():
    found = [(p.name, n) for p, tree in SOURCES.items() for n in ast.walk(tree) if _hides_an_if(n)]
    assert [f"{name}: {ast.unparse(node)[:60]}" for name, node in found] == []


def test_the_architecture_page_names_code_that_exists():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([\w/]+\.py)`", page.replace("targets/kinds/echo.py", ""))
    assert [path for path in paths if not (ROOT / "loadgen" / path).exists()] == []
    steps = re.findall(r"^\| \d+ \| `(.+?)` \| `(.+?)`", page, re.MULTILINE)
    assert steps
    for path, name in steps:
        defined = {
            getattr(node, "name", None) for node in ast.walk(SOURCES[ROOT / "loadgen" / path])
        }
        assert set(name.split(".")) <= defined, (path, name)
