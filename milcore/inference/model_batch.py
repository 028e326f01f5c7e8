"""One batch of examples, loaded and scaled once for several calls to a model."""

import copy
import inspect
from typing import Any

import numpy as np

from milcore.core import Predictions
from milcore.data import Bags, LazyRows
from milcore.estimators.composition import apply_pipeline_steps, get_final_estimator
from milcore.estimators.scaled import ScaledModel
from milcore.inference.estimator_outputs import make_predictions, reduce_scores
from milcore.inference.examples import ExampleSet
from milcore.inference.model_adapter import BagModel, ModelAdapter
from milcore.linalg import FloatArray
from milcore.utils import InputError


class ModelBatch:
    """Examples that are ready for the estimator inside any `ScaledModel`, pipeline or search.

    Attributes:
        offsets: The first row of each example, of shape (n_examples + 1,).
    """

    def __init__(self, model: BagModel, examples: ExampleSet) -> None:
        X = examples.X
        extras = {
            name: values
            for name, values in examples.extras.items()
            if name != "sample_weight" and "__" not in name
        }
        self._adapter = ModelAdapter(model)
        model, X = apply_pipeline_steps(model, X)
        while isinstance(model, ScaledModel):
            X, extras = model.transform_examples(X, extras)
            model, X = apply_pipeline_steps(model.estimator_, X)
        if isinstance(X, Bags) and isinstance(X.X, LazyRows) and not len(X.edges):
            X = copy.copy(X)
            X.X = np.asarray(X.X, np.result_type(X.X.dtype, np.float32))
        self.offsets = examples.offsets
        self._estimator = model
        self._X = X
        self._extras = extras

    def predict(self, with_probabilities: bool) -> Predictions:
        """Return labels and scores, and probabilities if requested and available."""
        if self._adapter.has_reduction:
            predictions = self._decode_predictions(with_probabilities)
        else:
            bag_count = len(self.offsets) - 1
            predictions = make_predictions(
                self._adapter, self._call_optional_method, bag_count, with_probabilities
            )
        if predictions.positive_index is None:
            return predictions
        return predictions.with_pos_label(getattr(self._estimator, "pos_label_", None))

    def _decode_predictions(self, with_probabilities: bool) -> Predictions:
        labels = self._call_method("predict")
        scores = self._call_method("decision_function")
        probabilities = None
        if with_probabilities and hasattr(self._estimator, "predict_proba"):
            probabilities = self._call_method("predict_proba")
        decoder = get_final_estimator(self._estimator).encoding_.target.decoder
        predictions: Predictions = decoder.make_predictions(
            labels, scores, probabilities, self.offsets
        )
        return predictions

    @property
    def has_original_instances(self) -> bool:
        """Whether the steps of any pipeline have kept the instances of each bag."""
        return isinstance(self._X, Bags) and np.array_equal(self._X.offsets, self.offsets)

    def compute_instance_scores(self) -> FloatArray:
        """Return the scores of all instances, of shape (n_rows,) or (n_rows, n_outputs)."""
        name = self._adapter.estimator_name
        if not self._adapter.has_instance_scores:
            raise InputError(
                f"{name} has no method instance_scores, so its predictions cannot be attributed "
                "to instances; use an estimator that has one"
            )
        bag_scores = self._call_method("instance_scores")
        sizes = [np.shape(scores)[:1] for scores in bag_scores]
        if sizes != [(size,) for size in np.diff(self.offsets)]:
            raise InputError(
                f"{name}.instance_scores must return one array per bag, with one row per "
                "instance; the steps of a pipeline must keep all instances"
            )
        scores = np.asarray(np.concatenate(bag_scores))
        return scores if self._adapter.has_reduction else reduce_scores(self._adapter, scores)

    def compute_unfamiliar_distances(self) -> FloatArray:
        """Return each bag's distance from the training bags, of shape (n_examples,)."""
        return np.asarray(self._call_method("unfamiliar_distance"))

    def predict_survival(self, times: object) -> FloatArray:
        """Return survival probabilities, of shape (n_examples, n_times)."""
        return np.asarray(self._call_method("predict_survival_function", times))

    def _call_optional_method(self, name: str) -> Any:
        return self._call_method(name) if hasattr(self._estimator, name) else None

    def _call_method(self, name: str, *arguments: object) -> Any:
        method = getattr(self._estimator, name)
        # Built-in estimators accept the extras that qualify a label only in methods that take y.
        parameters = inspect.signature(method).parameters.values()
        accepts_extras = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        extras = self._extras if accepts_extras and self._adapter.has_reduction else {}
        return method(self._X, *arguments, **extras)
