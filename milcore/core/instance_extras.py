"""The per-instance arrays of a `Sample`, and the error for one that is missing."""

from milcore.linalg import AnyArray
from milcore.utils import InputError


class MissingInstanceExtraError(InputError, KeyError):
    """A reduction read a per-instance array that the bags do not have. `args` holds its name."""

    @property
    def name(self) -> str:
        """The name of the missing array."""
        return str(self.args[1])


class InstanceExtras(dict[str, AnyArray]):
    """Arrays by name. An extra may be optional, so only a lookup shows that it is required."""

    def __missing__(self, name: str) -> AnyArray:
        raise MissingInstanceExtraError(
            "the problem requires the per-instance array '",
            name,
            f"'; pass it as Bags(..., instance_extras={{{name!r}: values}})",
        )
