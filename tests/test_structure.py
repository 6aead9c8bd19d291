"""Folders meet through plain names. import-linter checks their order."""

import ast
from collections import defaultdict
from pathlib import Path

import maxent_shift as ms

PACKAGE = Path(ms.__file__).parent


def nodes():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            yield path.relative_to(PACKAGE).parts[0], node


def test_no_folder_reads_a_private_attribute_of_anothers_objects():
    defined, read = defaultdict(set), set()
    for folder, node in nodes():
        if isinstance(node, ast.FunctionDef):
            defined[folder].add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined[folder].add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            defined[folder].add(node.attr)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "sys"):
            read.add((folder, node.attr))
    private = {(f, name) for f, name in read if name[0] == "_" and not name.endswith("__")}
    assert private
    # A NamedTuple's are public, and have the underscore only to keep clear of its fields.
    private = {(folder, name) for folder, name in private if name not in ("_fields", "_replace")}
    assert not {(folder, name) for folder, name in private if name not in defined[folder]}


def test_no_folder_asks_which_set_it_has():
    sets = {name for name in ms.__all__ if getattr(ms, name).__module__.split(".")[1] == "_sets"}
    asked = {
        (folder, name.id)
        for folder, node in nodes()
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        for name in ast.walk(node.args[1])
        if isinstance(name, ast.Name) and (name.id in sets or name.id.startswith("Numeric"))
    }
    assert asked == {("_api", "BaseSet")}
