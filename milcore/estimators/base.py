"""The base class of all estimators: input validation, target encoding and prediction."""

import inspect
import sys
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest

from milcore.core import LabelKind, LabelSettings, Pooling, Reduction, Sample
from milcore.data import Bags, FeaturesLike, align_to_ids
from milcore.estimators.censoring_guards import (
    check_scorer_receives_relation,
    check_targets_are_exact,
    make_limit_record,
)
from milcore.estimators.encoding import Encoding, Extras
from milcore.estimators.multioutput import resolve_output_directions
from milcore.estimators.parameters import (
    ProblemLike,
    RandomStateLike,
    check_parameters,
    derive_seed,
    make_reduction,
)
from milcore.estimators.sklearn_guards import (
    check_sklearn_label_encoding,
    check_sklearn_score_columns,
)
from milcore.estimators.tags import (
    available_for_bags,
    available_for_survival,
    available_if_probabilistic,
    update_tags,
)
from milcore.estimators.training_data import TrainingData
from milcore.estimators.training_summary import (
    NO_DETECTOR_MESSAGE,
    TrainingSummary,
    get_ood_detector,
    make_fingerprint_record,
    make_risk_cutoff_record,
    summarize_training_data,
)
from milcore.estimators.validation import check_bags, check_rows, make_finite_points
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.persistence import Model
from milcore.persistence.validation import check_attribute, is_finite_array
from milcore.targets import SupportsSurvivalCurves
from milcore.utils import InputError, Option

# The value of a parameter that a subclass does not declare. It is typed `Any`, so that each
# subclass can declare the parameter with a type of its choice.
UNDECLARED: Any = None
_MAX_DENSE_DUMMY_FEATURES = 100_000  # A wider dummy bag is sparse, to save memory.
_ROUTED_METHODS = ("fit", "score", "predict", "decision_function", "predict_proba")


class Predictor(Protocol):
    """The fitted state from which an estimator predicts."""

    @property
    def direction(self) -> int:
        """1 if the highest instance scores determine a bag's prediction, and -1 if the lowest."""

    def transform_sample(self, bags: Bags, sample: Sample) -> tuple[Sample, FloatArray]:
        """Map `sample` to the model's feature space, and return it with the hypothesis `h`."""

    def instance_scores(self, reduction: Reduction, bags: Bags, sample: Sample) -> FloatArray:
        """Return the result of `reduction.instance_scores`, shape (n_instances, n_outputs)."""


class ModelInputs(NamedTuple):
    """A reduction, and the arguments of its prediction methods.

    Attributes:
        sample: The examples, in the feature space of `h`.
        h: The hypothesis: one row of weights per block.
    """

    reduction: Reduction
    sample: Sample
    h: FloatArray


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Model):
    """An estimator that learns through a reduction. Subclasses differ in how they train.

    Extras, the additional per-example arrays that the reduction declares, are keyword arguments
    of the methods.

    Args:
        random_state: The random seed. None selects a fixed seed, so fits are reproducible by
            default.
        verbose: Write one line per training step to stderr.

    Attributes:
        problem_: The name of the reduction that was used.
        training_summary_: Statistics of the training bags, for `unfamiliar` and for heat maps.
    """

    # The names of the reductions that it can use. An unfitted estimator uses the first.
    problems: ClassVar[tuple[str, ...]]

    random_state: RandomStateLike = None
    verbose: bool | int = False

    classes = class_weight = pos_label = background = n_intervals = direction = UNDECLARED
    _allows_log_transform = False

    def _train(self, training: TrainingData, **options: Any) -> LabelKind:
        """Set the fitted attributes, and return the target encoding that they correspond to."""
        raise NotImplementedError

    def _get_predictor(self) -> Predictor:
        raise NotImplementedError

    def reduction(self) -> Reduction:
        """Return the reduction whose loss is minimized, with this estimator's options."""
        return make_reduction(self._get_problem(), **self._get_problem_options())

    def _get_problem(self) -> ProblemLike:
        return vars(self).get("problem_") or self.problems[0]

    def _select_problem(self, y: ArrayLike, extras: Extras) -> str:
        """Return the name of the reduction to use for this target."""
        return self.reduction().name

    def _get_problem_options(self) -> dict[str, Any]:
        return {}

    def _get_fitted_reduction(self) -> Reduction:
        """Return the reduction to predict with."""
        return self.reduction()

    def fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        store_summary: bool = True,
        **extras: ArrayLike | None,
    ) -> Self:
        """Fit the model.

        Args:
            X: Bags, or an array of shape (n_samples, n_features) if the reduction takes rows.
            y: One target per example.
            sample_weight: One non-negative weight per example.
            store_summary: Store the statistics of the training bags that `unfamiliar`, heat maps
                and external validation use. False saves time in a model that will not be applied
                to another cohort, such as that of a cross-validation fold.
        """
        return self._fit(X, y, sample_weight, extras, store_summary=store_summary)

    def _fit(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        extras: Extras,
        *,
        store_summary: bool = True,
        **options: Any,
    ) -> Self:
        """Validate and encode the data, call `_train` with `options`, and store the result."""
        with self._restore_state_on_failure():
            check_parameters(vars(self))
            ids = X.ids if isinstance(X, Bags) else None
            y = align_to_ids(y, ids, "y")
            options = {name: align_to_ids(value, ids, name) for name, value in options.items()}
            extras = {name: align_to_ids(values, ids, name) for name, values in extras.items()}
            self.problem_ = self._select_problem(y, extras)
            training = self._make_training_data(X, y, sample_weight, extras)
            check_scorer_receives_relation(training.raw_targets)

            target = self._train(training, **options)
            self.encoding_ = replace(training.encoding, target=target)
            self.__dict__.update(target.fitted_attributes)

            self.training_summary_: TrainingSummary | None = None
            self.training_: dict[str, Any] = {}
            self.training_.update(make_limit_record(training.raw_targets))
            if store_summary and training.reduction.takes_bags:
                groups = options.get("groups")
                self.training_summary_ = summarize_training_data(training, groups, self)
                self.training_.update(make_fingerprint_record(training.bags))
                self.training_.update(make_risk_cutoff_record(training, self))
        return self

    def _make_training_data(
        self, X: FeaturesLike, y: ArrayLike, sample_weight: ArrayLike | None, extras: Extras
    ) -> TrainingData:
        reduction = self.reduction()
        if reduction.label_kind().is_ordinal:
            check_sklearn_label_encoding()
        bags, extras = self._validate_examples(X, extras, reset=True)
        settings = LabelSettings(
            classes=self.classes,
            pos_label=self.pos_label,
            background=self.background,
            class_weight=self.class_weight,
            n_intervals=self.n_intervals,
            allow_log_transform=self._allows_log_transform,
        )
        seed = derive_seed(self.random_state)
        training = TrainingData.from_fit_arguments(
            reduction, bags, y, sample_weight, extras, settings, seed, self._report_progress
        )
        return resolve_output_directions(training, self.direction)

    def _report_progress(
        self, step: str, objective: float | None = None, gap: float | None = None
    ) -> None:
        if not self.verbose:
            return
        if objective is not None:
            gap_text = "n/a" if gap is None else f"{gap:.3g}"
            step += f"  objective {objective:.6g}  gap {gap_text}"
        print(step, file=sys.stderr)

    def _validate_examples(
        self, X: FeaturesLike, extras: Extras, reset: bool
    ) -> tuple[Bags, Extras]:
        """Return `X` as validated bags, and `extras` together with any that `X` contains.

        With `reset`, the feature count and names are recorded; otherwise they are checked.
        """
        check = check_bags if self.reduction().takes_bags else check_rows
        return check(self, X, reset), extras

    def _encode_features(
        self, X: FeaturesLike, extras: Extras, covariates_optional: bool = False
    ) -> tuple[Bags, Sample]:
        """Return the validated bags, and an unlabeled sample over their original features."""
        self._check_fitted()
        bags, extras = self._validate_examples(X, extras, reset=False)
        return bags, self.encoding_.make_sample(self.reduction(), bags, extras, covariates_optional)

    def encode_examples(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **extras: ArrayLike | None,
    ) -> tuple[Bags, Sample]:
        """Return the validated bags, and a labeled sample over their original features.

        Targets, covariates and extras are encoded as they were in training.
        """
        self._check_fitted()
        bags, all_extras = self._validate_examples(X, extras, reset=False)
        reduction = self.reduction()
        sample = self.encoding_.make_labeled_sample(reduction, bags, y, sample_weight, all_extras)
        return bags, sample

    def transform_sample(self, bags: Bags, sample: Sample) -> ModelInputs:
        """Map the result of `encode_examples` to the model's feature space."""
        reduction = self._get_fitted_reduction()
        transformed_sample, h = self._get_predictor().transform_sample(bags, sample)
        return ModelInputs(reduction, transformed_sample, h)

    def _make_model_inputs(self, X: FeaturesLike, extras: Extras) -> ModelInputs:
        bags, sample = self._encode_features(X, extras)
        return self.transform_sample(bags, sample)

    @property
    def direction_(self) -> str:
        """Whether the "highest" or the "lowest" instance scores determine a bag's prediction."""
        self._check_fitted()
        if "directions_" in vars(self):
            raise AttributeError("a multi-output model has directions_, not direction_")
        is_reversed = vars(self).get("witness_label_") != vars(self).get("pos_label_")
        return "highest" if (self._get_predictor().direction > 0) != is_reversed else "lowest"

    @property
    def instance_pooling(self) -> Pooling | None:
        """The pooling that maps `instance_scores` to a bag's score; None for an ensemble."""
        return self.reduction().pooling

    def decision_function(self, X: FeaturesLike, **extras: ArrayLike | None) -> FloatArray:
        """Return decision scores, shape (n_samples,), or (n_samples, k) for k classes or outputs.

        For two classes, the result is the score of `classes_[1]`.
        """
        reduction, sample, h = self._make_model_inputs(X, extras)
        scores = self.encoding_.target.decoder.decode_decision(reduction.decision(sample, h))
        check_sklearn_score_columns(self, scores)
        return scores

    def predict(self, X: FeaturesLike, **extras: ArrayLike | None) -> AnyArray:
        """Return one prediction per example, in the format of the training targets."""
        inputs = self._make_model_inputs(X, extras)
        target = self.encoding_.target
        return target.decode(target.decoder.predict_codes(*inputs))

    @available_if_probabilistic
    def predict_proba(self, X: FeaturesLike, **extras: ArrayLike | None) -> FloatArray:
        """Return the probability of each class or label, shape (n_samples, k).

        This method exists only if the loss is a negative log-likelihood.
        """
        return self._compute_probabilities(X, extras)

    @available_for_survival
    def predict_survival_function(
        self, X: FeaturesLike, times: ArrayLike | None = None, **extras: ArrayLike | None
    ) -> FloatArray:
        """Return the probability of no event up to each time, shape (n_samples, len(times)).

        `times` defaults to `times_`.
        """
        if not self.reduction().probabilistic:
            raise InputError("survival curves need ", Option("loss", "logistic"))
        survival = self._compute_probabilities(X, extras)
        target = self.encoding_.target
        assert isinstance(target, SupportsSurvivalCurves)
        return target.interpolate_survival(survival, times)

    def _compute_probabilities(self, X: FeaturesLike, extras: Extras) -> FloatArray:
        reduction, sample, h = self._make_model_inputs(X, extras)
        decoder = self.encoding_.target.decoder
        probabilities = decoder.decode_probabilities(reduction.probabilities(sample, h), sample)
        # Only a choice target gives a list, with one array per set; `Top1Ranker` declares that.
        return cast(FloatArray, probabilities)

    def score(
        self,
        X: FeaturesLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **extras: ArrayLike | None,
    ) -> float:
        """Return the reduction's default metric: accuracy, R² or concordance."""
        bags, sample = self.encode_examples(X, y, sample_weight, **extras)
        if extras.get("relation") is None:
            check_targets_are_exact(y, vars(self).get("training_", {}))
        reduction, sample, h = self.transform_sample(bags, sample)
        codes = self.encoding_.target.decoder.predict_codes(reduction, sample, h)
        if codes.ndim > np.ndim(y):
            raise InputError("the model predicts multiple labels, so y must be a 0/1 matrix")
        return reduction.accuracy(sample, codes)

    @available_for_bags
    def instance_scores(self, bags: FeaturesLike, **extras: ArrayLike | None) -> list[FloatArray]:
        """Return one array per bag, shape (bag_size,), or (bag_size, k) for k classes or labels.

        For two classes, a positive score is evidence for `pos_label_`. Covariates are ignored.
        """
        bags, sample = self._encode_features(bags, extras, covariates_optional=True)
        scores = self._get_predictor().instance_scores(self.reduction(), bags, sample)
        return bags.split(self.encoding_.target.evidence(scores))

    @available_for_bags
    def witnesses(self, bags: FeaturesLike, **extras: ArrayLike | None) -> IntArray:
        """Return the index, within each bag, of its most influential instance; shape (n_bags,).

        For multiclass targets it is the witness of the predicted class. For k labels the result
        has the shape (n_bags, k).
        """
        valid_bags, sample = self._encode_features(bags, extras, covariates_optional=True)
        predictor = self._get_predictor()
        scores = predictor.instance_scores(self.reduction(), valid_bags, sample)

        def compute_bag_scores() -> FloatArray:
            inputs = self.transform_sample(valid_bags, sample)
            return inputs.reduction.decision(inputs.sample, inputs.h)

        return self.encoding_.target.decoder.find_witnesses(
            predictor.direction * scores, valid_bags.offsets, compute_bag_scores
        )

    @available_for_bags
    def unfamiliar(self, bags: FeaturesLike) -> BoolArray:
        """Flag out-of-distribution bags, whose predictions are unreliable; shape (n_bags,).

        The false positive rate on new bags from the training population is about 6%.
        """
        return self.unfamiliar_distance(bags) > 1

    @available_for_bags
    def unfamiliar_distance(self, bags: FeaturesLike) -> FloatArray:
        """Return each bag's distance from the training bags, shape (n_bags,).

        It is the Mahalanobis distance of the bag's mean, in units of the limit of `unfamiliar`.
        """
        self._check_fitted()
        detector = get_ood_detector(self)
        if detector is None:
            raise InputError(NO_DETECTOR_MESSAGE)
        bags, _ = self._validate_examples(bags, {}, reset=False)
        distances = detector.compute_distances(make_finite_points(bags), bags.offsets)
        return np.asarray(np.sqrt(distances / detector.threshold))

    def _make_dummy_bag(self, n_features: int) -> tuple[Bags, Sample]:
        """Validate `encoding_`, and return one bag with a single all-zero instance."""
        encoding = vars(self).get("encoding_")
        check_attribute(
            "encoding_", isinstance(encoding, Encoding) and isinstance(encoding.target, LabelKind)
        )
        check_attribute("classes_", self.encoding_.target.is_valid_state(None))
        encoder = self.encoding_.covariate_encoder
        if encoder is not None:
            n_encoded = len(encoder.feature_names)
            check_attribute("covariates", is_finite_array(encoder.mean, n_encoded))
            check_attribute("covariates", is_finite_array(encoder.scale, n_encoded))
        shape = (1, n_features)
        X = sparse.csr_array(shape) if n_features > _MAX_DENSE_DUMMY_FEATURES else np.zeros(shape)
        bags = Bags(X, [0, 1])
        sample = self.encoding_.make_sample(self.reduction(), bags, {}, covariates_optional=True)
        return bags, sample

    def _check_summary(self) -> None:
        summary = vars(self).get("training_summary_")
        if summary is not None:
            check_attribute("training_summary_", isinstance(summary, TrainingSummary))
            check_attribute("training_summary_", summary.is_valid_state(self.n_features_in_))

    def _check_state(self) -> None:
        """Validate the fitted attributes by predicting a dummy bag."""
        self._check_summary()
        bags, dummy_sample = self._make_dummy_bag(self.n_features_in_)
        target = self.encoding_.target
        try:
            reduction, sample, h = self.transform_sample(bags, dummy_sample)
            arrays = [h, sample.points.scores(h)]
            if not reduction.extras:
                arrays.append(self._get_predictor().instance_scores(reduction, bags, dummy_sample))
                target.decode(target.decoder.predict_codes(reduction, sample, h))
        except Exception as error:
            raise InputError(f"it cannot predict ({type(error).__name__}: {error})") from None
        check_attribute("model_", all(np.isfinite(array).all() for array in arrays))
        check_attribute("classes_", target.is_valid_state(len(h)))

    def __sklearn_tags__(self) -> Tags:
        return update_tags(super().__sklearn_tags__(), self)

    def get_metadata_routing(self) -> MetadataRequest:
        """Request the reduction's extras from scikit-learn's metadata routing."""
        routing = super().get_metadata_routing()
        try:
            extras = self.reduction().extras
        except (ValueError, TypeError):  # `fit` reports the invalid parameter.
            return routing
        for method in _ROUTED_METHODS:
            parameters = inspect.signature(getattr(type(self), method)).parameters
            for extra in extras:
                if extra in parameters or "extras" in parameters:
                    getattr(routing, method).add_request(param=str(extra), alias=True)
        return routing
