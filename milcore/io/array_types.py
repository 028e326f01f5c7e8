"""Array types of the readers, in addition to those of `milcore.linalg`."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from milcore.linalg import AnyArray, SparseMatrix

ObjectArray: TypeAlias = NDArray[np.object_]
AnyMatrix: TypeAlias = AnyArray | SparseMatrix
