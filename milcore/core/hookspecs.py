"""The hooks that a plugin module implements. Its entry point must be in the group "milcore".

The return types are generic because this module is imported by the classes that plugins provide.
"""

from collections.abc import Iterable, Mapping

import pluggy

from milcore.linalg import Kernel

hookspec = pluggy.HookspecMarker("milcore")
hookimpl = pluggy.HookimplMarker("milcore")


@hookspec
def register_problems() -> Iterable[type]:
    """Return the plugin's `Reduction` classes."""
    return ()


@hookspec
def register_label_kinds() -> Iterable[type]:
    """Return the plugin's `LabelKind` classes."""
    return ()


@hookspec
def register_solvers() -> Iterable[type]:
    """Return the plugin's `Solver` classes."""
    return ()


@hookspec
def register_estimators() -> Mapping[str, type | str]:
    """Return the plugin's scikit-learn estimators of bags by name.

    A value is a class, or its path "module:Class", which is imported on first use.
    """
    return {}


@hookspec
def register_losses() -> Iterable[object]:
    """Return the plugin's `Loss` objects."""
    return ()


@hookspec
def register_poolings() -> Iterable[object]:
    """Return the plugin's `Pooling` and `PoolingFamily` objects."""
    return ()


@hookspec
def register_kernels() -> Mapping[str, Kernel]:
    """Return the plugin's kernel functions by name. Each maps two matrices to their Gram matrix."""
    return {}


@hookspec
def register_readers() -> Iterable[object]:
    """Return the plugin's file readers, each an object with a `name`."""
    return ()
