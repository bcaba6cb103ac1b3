"""The usual float types of a checkpoint, as bits in numpy, which has no bfloat16."""

from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Float:
    name: str
    unsigned: str
    """The integer type that holds its bits."""
    infinity: int
    """The least magnitude, as bits, that is not finite."""
    epsilon: float

    def magnitudes(self, bits: Array) -> Array:
        """Without their signs, bits are in the order of their values, then infinity, then NaN."""
        return np.asarray(bits & (np.iinfo(bits.dtype).max >> 1))

    def values(self, bits: Array) -> Array:
        """As a new array of float32."""
        if self.name == "bfloat16":
            return np.asarray(np.left_shift(bits, 16, dtype=np.uint32)).view(np.float32)
        return bits.view(self.name).astype(np.float32)

    def bits(self, values: Array) -> Array:
        """Of finite float32 values, rounded to the nearest, and a tie to the even one."""
        if self.name == "bfloat16":
            wide = values.view(np.uint32)
            return np.asarray((wide + 0x7FFF + (wide >> 16 & 1)) >> 16, self.unsigned)
        return values.astype(self.name).view(self.unsigned)


FLOATS = {
    "BF16": Float("bfloat16", "uint16", 0x7F80, 2**-7),
    "F8_E4M3": Float("float8_e4m3fn", "uint8", 0x7F, 2**-3),  # Only ever copied.
    "F16": Float("float16", "uint16", 0x7C00, 2**-10),
    "F32": Float("float32", "uint32", 0x7F80_0000, 2**-23),
}
