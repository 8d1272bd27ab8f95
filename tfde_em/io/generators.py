"""NumPy's random generators from their saved states."""

from typing import Any

import numpy as np

from tfde_em.io.checks import require

_KINDS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _bits(state: dict[str, Any]) -> np.random.BitGenerator:
    require(state["bit_generator"] in _KINDS, "the kind of random generator is unknown")
    # NumPy would read its buffers at these positions unchecked.
    require(
        0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4,
        "a random generator's position is out of range",
    )
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return bits


def generator(state: dict[str, Any]) -> np.random.Generator:
    return np.random.Generator(_bits(state))


def random_state(state: dict[str, Any]) -> np.random.RandomState:
    legacy = np.random.RandomState(_bits(state))
    legacy.set_state(state)
    return legacy
