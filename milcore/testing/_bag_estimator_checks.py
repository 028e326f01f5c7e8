"""The invariants of an estimator of bags."""

import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import get_tags

from milcore.core import Target, find_estimator_name, get_estimator
from milcore.data import Bags
from milcore.data.targets import BAG_TARGET_TYPES
from milcore.estimators.composition import (
    call_nested_method,
    check_estimator_interface,
    get_final_estimator,
    get_nested_attribute,
    resolve_target_type,
    skip_sklearn_containers,
)
from milcore.estimators.fitting import fit_estimator
from milcore.linalg import AnyArray, FloatArray, offsets_of, to_dense
from milcore.persistence import load, save
from milcore.targets.survival import make_survival_labels
from milcore.testing._runner import Check, CheckSkipped, require, run_checks
from milcore.utils import InputError

_BAG_COUNT = 60
_FEATURE_COUNT = 3
_GRADES = ("low", "medium", "high")  # Not in alphabetical order.
# The labels are almost determined by one feature, so any working model exceeds these.
_MIN_CORRELATION = 0.5
_MIN_ACCURACY_GAIN = 0.15
_TOLERANCE = 1e-4  # Allows for float32 arithmetic.


@dataclass(frozen=True, eq=False)
class _EstimatorCase:
    """An unfitted estimator, and bags whose labels increase with their first feature."""

    estimator: BaseEstimator
    target_type: str
    class_count: int = 0

    def __str__(self) -> str:
        classes = f" with {self.class_count} classes" if self.class_count else ""
        return f"{_BAG_COUNT} bags of 1 to 8 instances; target type {self.target_type!r}{classes}"

    def make_data(self, seed: int) -> tuple[Bags, Any, FloatArray]:
        """Return the bags, `y`, and the latent value of each bag."""
        rng = np.random.default_rng(seed)
        latent = rng.permutation(np.linspace(-2, 2, _BAG_COUNT))
        sizes = rng.integers(1, 9, _BAG_COUNT)
        X = rng.normal(scale=0.3, size=(sizes.sum(), _FEATURE_COUNT))
        X[:, 0] += np.repeat(latent, sizes)
        bags = Bags(X, offsets_of(sizes))
        if self.target_type == Target.NUMBER:
            return bags, 10 + latent, latent
        if self.target_type == Target.SURVIVAL:
            event = rng.random(_BAG_COUNT) < 0.8
            return bags, make_survival_labels(event, np.exp(-latent)), latent
        codes = np.argsort(np.argsort(latent)) * self.class_count // _BAG_COUNT
        if self.target_type == Target.GRADE:
            return bags, pd.Categorical.from_codes(codes, _GRADES, ordered=True), latent
        return bags, np.array(["a", "b", "c"])[codes], latent

    def fit_clone(self, bags: Bags, y: Any) -> BaseEstimator:
        return fit_estimator(clone(self.estimator), bags, y, {})

    @cached_property
    def model(self) -> BaseEstimator:
        return self.fit_clone(*self.make_data(seed=0)[:2])

    @cached_property
    def test_bags(self) -> Bags:
        return self.make_data(seed=1)[0]

    def compute_outputs(self, model: BaseEstimator, bags: Bags) -> dict[str, AnyArray]:
        """Return the result of each prediction method by its name."""
        names = ["predict"]
        if self.class_count:
            names += ["decision_function", "predict_proba"]
        available_names = [name for name in names if hasattr(model, name)]
        return {name: np.asarray(getattr(model, name)(bags)) for name in available_names}

    def require_same_outputs(
        self, model: BaseEstimator, bags: Bags, indices: AnyArray | slice = slice(None)
    ) -> None:
        """Require the outputs of `self.model` for the test bags at `indices`."""
        actual_outputs = self.compute_outputs(model, bags)
        for name, outputs in self.compute_outputs(self.model, self.test_bags).items():
            expected = outputs[indices]
            actual = actual_outputs[name]
            require(actual.shape == expected.shape, f"{name} has the shape {actual.shape}")
            if expected.dtype.kind == "f":
                is_equal = np.allclose(actual, expected, _TOLERANCE, _TOLERANCE)
            else:
                is_equal = np.array_equal(actual, expected)
            require(is_equal, f"{name} gives {actual[:3].tolist()}, not {expected[:3].tolist()}")


def check_fit_contract(case: _EstimatorCase) -> None:
    """`fit` returns the estimator, and changes neither its parameters nor the bags."""
    bags, y, _ = case.make_data(seed=0)
    estimator = clone(case.estimator)
    params = repr(estimator.get_params())
    require(estimator.fit(bags, y) is estimator, "fit does not return self")
    require(repr(estimator.get_params()) == params, "fit changed a parameter")
    original_X = to_dense(case.make_data(seed=0)[0].X)
    require(np.array_equal(to_dense(bags.X), original_X), "fit changed the features")


def check_output_format(case: _EstimatorCase) -> None:
    """Each output has one finite row per bag, and probabilities follow `classes_` and sum to 1."""
    outputs = case.compute_outputs(case.model, case.test_bags)
    predictions = outputs["predict"]
    require(predictions.shape == (_BAG_COUNT,), f"predict has the shape {predictions.shape}")
    if not case.class_count:
        require(np.isfinite(predictions).all(), "predict returns NaN or infinity")
        return
    classes = get_nested_attribute(case.model, "classes_")
    require(classes is not None, "fit does not set classes_")
    require(np.isin(predictions, classes).all(), "predict returns a label outside classes_")
    has_scores = len(outputs) > 1 or case.target_type == Target.GRADE
    require(has_scores, "there is neither decision_function nor predict_proba")
    matrix_shape = (_BAG_COUNT, case.class_count)
    if "decision_function" in outputs:
        scores = outputs["decision_function"]
        allows_vector = case.class_count == 2 or case.target_type == Target.GRADE
        is_valid = scores.shape == matrix_shape or (allows_vector and scores.shape == (_BAG_COUNT,))
        require(is_valid, f"decision_function has the shape {scores.shape}")
        require(np.isfinite(scores).all(), "decision_function returns NaN or infinity")
    if "predict_proba" in outputs:
        probabilities = outputs["predict_proba"]
        shape = probabilities.shape
        require(shape == matrix_shape, f"predict_proba has the shape {shape}")
        is_normalized = np.allclose(probabilities.sum(axis=1), 1, atol=_TOLERANCE)
        require(is_normalized and probabilities.min() >= 0, "a row is not a distribution")


def check_learning(case: _EstimatorCase) -> None:
    """Outputs follow an easy signal: higher for `classes_[1]`, a higher value, grade or risk."""
    bags, y, latent = case.make_data(seed=1)
    outputs = case.compute_outputs(case.model, bags)
    if case.class_count:
        classes = np.asarray(get_nested_attribute(case.model, "classes_"))
    for name, values in outputs.items():
        if values.ndim == 1 and values.dtype.kind in "fiu":
            correlation = pd.Series(values).corr(pd.Series(latent)) if np.ptp(values) else 0.0
            message = f"{name} has the correlation {correlation:.2f} with the signal"
            require(correlation > _MIN_CORRELATION, message)
            continue
        labels = values if values.ndim == 1 else classes[values.argmax(axis=1)]
        accuracy = balanced_accuracy_score(np.asarray(y), labels)
        message = f"{name} has the accuracy {accuracy:.2f}"
        require(accuracy > 1 / case.class_count + _MIN_ACCURACY_GAIN, message)


def check_reproducibility(case: _EstimatorCase) -> None:
    """With a fixed `random_state`, a second fit replaces the first and equals a fit of a clone."""
    model = case.fit_clone(*case.make_data(seed=2)[:2])
    fit_estimator(model, *case.make_data(seed=0)[:2], {})
    case.require_same_outputs(model, case.test_bags)


def check_bag_independence(case: _EstimatorCase) -> None:
    """The output for a bag does not depend on the other bags of the call."""
    for indices in (np.array([7, 3, 5]), np.array([4])):
        case.require_same_outputs(case.model, case.test_bags[indices], indices)


def check_instance_order(case: _EstimatorCase) -> None:
    """The output for a bag does not depend on the order of its instances."""
    case.require_same_outputs(case.model, Bags.from_list([bag[::-1] for bag in case.test_bags]))


def check_instance_scores(case: _EstimatorCase) -> None:
    """`instance_scores` returns one finite array per bag, with one row per instance."""
    if not hasattr(skip_sklearn_containers(case.model), "instance_scores"):
        raise CheckSkipped("it has no instance_scores, so reports have no heat maps")
    scores = call_nested_method(case.model, "instance_scores", case.test_bags)
    require(len(scores) == _BAG_COUNT, f"there are {len(scores)} arrays for {_BAG_COUNT} bags")
    for bag_scores, size in zip(scores, case.test_bags.sizes, strict=True):
        shape = np.shape(bag_scores)
        is_valid = shape in ((size,), (size, case.class_count or 1))
        require(is_valid, f"a bag of {size} instances has scores of the shape {shape}")
        require(np.isfinite(bag_scores).all(), "a score is NaN or infinite")


def check_sparse_input(case: _EstimatorCase) -> None:
    """An estimator with the tag `input_tags.sparse` predicts sparse bags like dense ones."""
    if not get_tags(case.estimator).input_tags.sparse:
        raise CheckSkipped("it does not set the tag input_tags.sparse")
    bags = case.test_bags
    case.require_same_outputs(case.model, bags.with_instances(sparse.csr_array(bags.X)))


def check_pickling(case: _EstimatorCase) -> None:
    """A fitted estimator predicts the same after pickling, which worker processes use."""
    try:
        pickle.dumps(type(get_final_estimator(case.model)))
    except (pickle.PicklingError, AttributeError):
        raise CheckSkipped("its class is not importable from a module") from None
    case.require_same_outputs(pickle.loads(pickle.dumps(case.model)), case.test_bags)


def check_model_file(case: _EstimatorCase) -> None:
    """An estimator that can be saved predicts the same after `milcore.load`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.milcore")
        try:
            save(case.model, path)
        except InputError as error:
            raise CheckSkipped(str(error)) from None
        case.require_same_outputs(load(path), case.test_bags)


_INVARIANTS = (
    check_fit_contract,
    check_output_format,
    check_learning,
    check_reproducibility,
    check_bag_independence,
    check_instance_order,
    check_instance_scores,
    check_sparse_input,
    check_pickling,
    check_model_file,
)


def bag_estimator_checks(estimator: str | type | BaseEstimator) -> list[Check[_EstimatorCase]]:
    """Return one `Check` per invariant of `check_bag_estimator`."""
    if isinstance(estimator, str):
        estimator = get_estimator(estimator)
    instance = estimator() if isinstance(estimator, type) else estimator
    check_estimator_interface(instance, "estimator")
    name = find_estimator_name(type(instance)) or type(instance).__name__
    # The checks share the cases, and with them the fitted models.
    make_cases = cache(lambda: list(_iter_cases(instance)))
    return [Check(name, invariant, make_cases) for invariant in _INVARIANTS]


def check_bag_estimator(estimator: str | type | BaseEstimator) -> dict[str, str]:
    """Check an estimator of bags on each target type that it supports.

    Args:
        estimator: A registered name, a class, or an unfitted instance.

    Returns:
        The reason for each skipped check, by its name.

    Raises:
        AssertionError: If the estimator violates an invariant.
    """
    return run_checks(bag_estimator_checks(estimator))


def _iter_cases(estimator: BaseEstimator) -> Iterator[_EstimatorCase]:
    for target_type in _list_target_types(estimator):
        configured = clone(estimator)
        for name, value in configured.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                configured.set_params(**{name: 0})
        final_estimator = get_final_estimator(configured)
        if "target_type" in final_estimator.get_params():
            final_estimator.set_params(target_type=target_type)
        class_counts = [len(_GRADES)] if target_type == Target.GRADE else [0]
        if target_type == Target.CLASS:
            tags = get_tags(configured).classifier_tags
            class_counts = [2, 3] if tags is None or tags.multi_class else [2]
        for class_count in class_counts:
            yield _EstimatorCase(configured, target_type, class_count)


def _list_target_types(estimator: BaseEstimator) -> list[str]:
    final_estimator = get_final_estimator(estimator)
    target_type = getattr(final_estimator, "target_type", None)
    if target_type is not None:
        return [str(target_type)]
    if hasattr(final_estimator, "target_types") or "target_type" in final_estimator.get_params():
        return list(map(str, getattr(final_estimator, "target_types", BAG_TARGET_TYPES)))
    return [resolve_target_type(estimator) or str(final_estimator.reduction().target)]
