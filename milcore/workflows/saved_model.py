"""A fitted estimator with its input schema and training metadata."""

from dataclasses import dataclass, field
from typing import Any

from milcore.core import Target
from milcore.estimators.base import Estimator
from milcore.estimators.scaled import ScaledModel
from milcore.estimators.wrapper import Wrapper, unwrap_estimator
from milcore.persistence import Model, load
from milcore.utils import InputError
from milcore.workflows.input_schema import InputSchema
from milcore.workflows.options import FilePath
from milcore.workflows.stored_fields import InvalidFieldError
from milcore.workflows.training_metadata import TrainingMetadata


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The contents of a model file.

    Attributes:
        estimator: The fitted estimator, as `milcore.load` returns it.
        input_schema: How to read new data. It is empty if the estimator was fitted on arrays.
        training_metadata: A summary of the training run; None if it was fitted on arrays.
    """

    estimator: Model
    input_schema: InputSchema = field(default_factory=InputSchema)
    training_metadata: TrainingMetadata | None = None

    @property
    def pos_label(self) -> object:
        """The class that the option `positive` selected in training, or None."""
        return None if self.training_metadata is None else self.training_metadata.pos_label

    def get_covariate_levels(self) -> dict[Any, Any]:
        """Return the categories of each covariate by its name; None for a numeric covariate."""
        estimator = unwrap_estimator(self.estimator)
        if not isinstance(estimator, Estimator):  # A plugin encodes its own covariates.
            return dict.fromkeys(self.input_schema.read_options.get("covariate") or ())
        encoder = estimator.encoding_.covariate_encoder
        if encoder is None:
            return {}
        return dict(zip(encoder.columns, encoder.levels, strict=True))


def attach_metadata(
    estimator: ScaledModel, input_schema: InputSchema, training_metadata: TrainingMetadata
) -> SavedModel:
    """Serialize the schema and the metadata into `estimator.notes_`, which `save` writes."""
    estimator.notes_ = input_schema.to_dict() | training_metadata.to_dict()
    return SavedModel(estimator, input_schema, training_metadata)


def load_model(path: FilePath) -> SavedModel:
    """Load a model file of any format, and validate its input schema and training metadata.

    Raises:
        InputError: If the file is not a valid model file.
    """
    estimator = load(path)
    if not isinstance(estimator, Estimator | Wrapper):
        estimator = _wrap_plugin_estimator(estimator, path)
    if not isinstance(estimator, ScaledModel) or not estimator.notes_:
        return SavedModel(estimator)
    try:
        input_schema = InputSchema.from_dict(estimator.notes_)
        training_metadata = TrainingMetadata.from_dict(estimator.notes_)
        _check_label_names(estimator, input_schema.label_names)
    except InvalidFieldError as error:
        raise InputError(
            f"{path} is not a usable model: its metadata field '{error}' is invalid"
        ) from None
    return SavedModel(estimator, input_schema, training_metadata)


def _wrap_plugin_estimator(estimator: Model, path: FilePath) -> ScaledModel:
    """Return a fitted wrapper without scaling, which describes the target type of `estimator`."""
    if not hasattr(estimator, "n_features_in_"):
        raise InputError(
            f"the {type(estimator).__name__} in {path} has no n_features_in_, so columns cannot be "
            "matched to it; set that attribute in fit, or fit and save ScaledModel(estimator)"
        )
    model = ScaledModel(estimator, scale=False)
    model.estimator_ = estimator
    model.mean_ = None
    model.scale_ = None
    model.notes_ = {}
    return model


def _check_label_names(estimator: Model, label_names: list[str] | None) -> None:
    """Check that there is one name per output. A plugin's label may span any number of columns."""
    if label_names is None or estimator.reduction().target not in list(Target):
        return
    output_count = len(getattr(estimator, "classes_", ()))
    if len(label_names) != output_count or not getattr(estimator, "multilabel_", True):
        raise InvalidFieldError("label_names")
