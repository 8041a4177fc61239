"""Names for the array types that the layers pass around."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = "csr_array[np.float64]"


# The factor on a radius, for fixed graphs and for nodes that move. With it, nodes exactly a radius
# apart are linked however their coordinates round.
LEEWAY = 1 + 1e-9
