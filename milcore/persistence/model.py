"""The base class of the estimators that model files can store."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from milcore.persistence.files import save


class Model(BaseEstimator):
    """An estimator that can be saved, and whose state a failed fit does not change.

    A model file stores its parameters and its fitted attributes, whose names end in an underscore.
    """

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to `path`, for `milcore.load`."""
        self._check_fitted()
        save(self, path)

    def _check_state(self) -> None:
        """Raise `InputError` if the fitted attributes are inconsistent."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")

    @contextmanager
    def _restore_state_on_failure(self) -> Iterator[None]:
        """Remove the fitted attributes, and restore them if the `with` block raises."""
        previous_state = self._pop_fitted_attributes()
        try:
            yield
        except BaseException:
            self._pop_fitted_attributes()
            self.__dict__.update(previous_state)
            raise

    def _pop_fitted_attributes(self) -> dict[str, object]:
        attributes = self.__dict__
        names = [name for name in attributes if name.endswith("_")]
        return {name: attributes.pop(name) for name in names}
