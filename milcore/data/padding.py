"""Detection of all-zero rows that pad bags of unequal size to a common length."""

from collections.abc import Sequence

import numpy as np

from milcore.linalg import FloatArray
from milcore.utils import InputError

_MIN_PADDED_BAG_COUNT = 3  # In fewer bags, all-zero rows may come last by chance.


def check_zero_padding(bags: FloatArray | Sequence[FloatArray], description: str) -> None:
    """Raise `InputError` if equally long `bags` end in runs of all-zero rows of unequal length.

    All-zero rows are accepted as instances if one of them precedes a nonzero row, or if each bag
    has equally many, as choice sets with an outside option do.

    Args:
        bags: Shape (n_bags, bag_size, n_features). Unless a bag ends in zeros, only the last row
            of each is read.
        description: The subject of the error message.
    """
    if isinstance(bags, np.ndarray):
        last_rows = bags[:, -1]
    else:
        last_rows = np.concatenate([bag[-1:] for bag in bags])
    padded_count = np.count_nonzero(~last_rows.any(axis=1))
    if padded_count < _MIN_PADDED_BAG_COUNT:
        return
    sizes = set()
    for bag in bags:
        is_nonzero = np.asarray(bag[:].any(axis=1))
        size = np.count_nonzero(is_nonzero)
        if size == 0 or not is_nonzero[:size].all():
            return
        sizes.add(size)
    if len(sizes) > 1:
        raise InputError(
            f"{description}: {padded_count:,} of the {len(bags):,} bags end in all-zero rows, "
            "which are padding and not instances. Bags may differ in size, so remove the padding "
            "from each, as in bag[bag.any(axis=1)]"
        )
