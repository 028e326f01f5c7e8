"""Code outside `milcore.targets` asks the `LabelKind`, and names no concrete target type."""

import ast
from pathlib import Path

import pytest

import milcore
from milcore.core import LabelKind, Target
from milcore.targets import register_label_kinds

SOURCE_DIRECTORY = Path(milcore.__file__).parent

# The registered target types, and their base classes below `LabelKind`.
CONCRETE_CLASS_NAMES = {
    base.__name__
    for kind in register_label_kinds()
    for base in kind.__mro__
    if issubclass(base, LabelKind) and base is not LabelKind
}

# `Target.ANY` stands for the absence of a target type.
CONCRETE_TARGET_NAMES = set(Target.__members__) - {"ANY"}

# These modules translate between something else and the names of the built-in target types.
MODULES_THAT_MAY_USE_TARGET_NAMES = {
    # The `target_type` of a `BagEstimator`, which is a name and has no `LabelKind`.
    "data/targets.py",
    "estimators/bag_estimator.py",
    "estimators/composition.py",
    "estimators/fitting.py",
    "inference/examples.py",
    "testing/_bag_estimator_checks.py",
    "tuning/estimator_candidates.py",
    "workflows/model_factory.py",
    "workflows/plugin_models.py",
    # The target type that a table of predictions implies.
    "evaluation/added_baselines.py",
    "evaluation/table_parsing.py",
    "persistence/migrations.py",  # The stored names of old model files.
    "testing/_generators.py",  # Random labels in each built-in encoding.
    "workflows/problem_selection.py",  # The target type that a dataset implies.
}


@pytest.fixture(scope="module")
def syntax_trees():
    """Return the syntax tree of each module outside `targets`, by relative path."""
    paths = {
        path.relative_to(SOURCE_DIRECTORY).as_posix(): path
        for path in SOURCE_DIRECTORY.rglob("*.py")
    }
    return {
        name: ast.parse(path.read_text("utf-8"))
        for name, path in paths.items()
        if not name.startswith("targets/")
    }


def get_identifier(node):
    """Return the name that an import, a variable or an attribute access refers to, or None."""
    match node:
        case ast.alias(name=name) | ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None


def find_target_declarations(tree):
    """Return the value nodes of class attributes named `target`."""
    values = set()
    for node in ast.walk(tree):
        for statement in node.body if isinstance(node, ast.ClassDef) else ():
            match statement:
                case ast.AnnAssign(target=ast.Name(id="target"), value=value):
                    values.add(value)
                case ast.Assign(targets=[ast.Name(id="target")], value=value):
                    values.add(value)
    return values


def test_concrete_target_classes_are_not_named_outside_targets(syntax_trees):
    violations = [
        f"{module}:{node.lineno} {get_identifier(node)}"
        for module, tree in syntax_trees.items()
        for node in ast.walk(tree)
        if get_identifier(node) in CONCRETE_CLASS_NAMES
    ]
    assert violations == []


def test_target_names_are_only_declared_outside_targets(syntax_trees):
    violations = []
    for module, tree in syntax_trees.items():
        if module in MODULES_THAT_MAY_USE_TARGET_NAMES:
            continue
        declarations = find_target_declarations(tree)
        violations += [
            f"{module}:{node.lineno} {ast.unparse(node)}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and get_identifier(node.value) == "Target"
            and node.attr in CONCRETE_TARGET_NAMES
            and node not in declarations
        ]
    assert violations == []
