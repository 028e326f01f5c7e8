"""Structural rules that import-linter cannot check."""

import ast
from pathlib import Path

import milcore
from milcore.persistence import Model

SOURCE_DIRECTORY = Path(milcore.__file__).parent


def test_estimator_inheritance_depth_is_at_most_four():
    public_objects = [getattr(milcore, name) for name in milcore.__all__]
    models = [cls for cls in public_objects if isinstance(cls, type) and issubclass(cls, Model)]
    depths = {cls: sum(c.__module__.startswith("milcore.") for c in cls.__mro__) for cls in models}
    assert max(depths.values()) == depths[milcore.MILClassifier] == 4


def test_library_names_plugins_only_as_estimator_defaults():
    # These two names also have other meanings in the library.
    names = {*milcore.problems(), *milcore.solvers()} - {"auto", "survival"}
    violations = []
    for file in SOURCE_DIRECTORY.rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        defaults = {
            node
            for statement in ast.walk(tree)
            if isinstance(statement, ast.AnnAssign)
            and ast.unparse(statement.target).startswith("problem")
            for node in ast.walk(statement)
        }
        violations += [
            f"{file.relative_to(SOURCE_DIRECTORY)}:{node.lineno} {node.value}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and node.value in names and node not in defaults
        ]
    assert not violations
