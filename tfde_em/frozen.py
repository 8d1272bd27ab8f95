"""What the immutable dataclasses share."""

import copy
from typing import Self


class Frozen:
    """Copies and pickles leave out cached properties, which may suit only this machine."""

    def __getstate__(self) -> dict[str, object]:
        fields = getattr(self, "__dataclass_fields__", ())
        return {name: value for name, value in vars(self).items() if name in fields}

    def without_caches(self) -> Self:
        """The same parameters without their packed forms, which many models could not all keep."""
        return copy.copy(self)
