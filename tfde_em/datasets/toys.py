"""The two-dimensional toy densities, as defined by FFJORD (Grathwohl et al.)."""

from numbers import Integral

import numpy as np

from tfde_em.datasets.splits import Floats, Splits, standardise

Seed = int | np.random.Generator | None


def _eight_gaussians(n_rows: int, rng: np.random.Generator) -> Floats:
    angle = rng.integers(8, size=n_rows) * np.pi / 4
    centres = 4 * np.column_stack([np.cos(angle), np.sin(angle)])
    return (centres + 0.5 * rng.standard_normal((n_rows, 2))) / 1.414


def _checkerboard(n_rows: int, rng: np.random.Generator) -> Floats:
    squares = np.array([(i, j) for i in range(-2, 2) for j in range(-2, 2) if (i + j) % 2 == 0])
    return 2 * (rng.choice(squares, size=n_rows) + rng.random((n_rows, 2)))


def _two_spirals(n_rows: int, rng: np.random.Generator) -> Floats:
    angle = 3 * np.pi * np.sqrt(rng.random((n_rows, 1)))
    arm = angle * np.hstack([-np.cos(angle), np.sin(angle)]) + 0.5 * rng.random((n_rows, 2))
    sign = rng.choice([-1.0, 1.0], size=(n_rows, 1))
    return sign * arm / 3 + 0.1 * rng.standard_normal((n_rows, 2))


_GENERATORS = {
    "8gaussians": _eight_gaussians,
    "checkerboard": _checkerboard,
    "2spirals": _two_spirals,
}
TOYS = tuple(_GENERATORS)


def _check_n_rows(n_rows: int, minimum: int) -> None:
    if not isinstance(n_rows, Integral) or n_rows < minimum:
        raise ValueError(f"n_rows must be an integer of at least {minimum}; got {n_rows!r}.")


def make_toy(name: str, n_rows: int, random_state: Seed = None) -> Floats:
    """Draw independent rows from a toy density, on its own scale.

    Parameters
    ----------
    name : {"8gaussians", "checkerboard", "2spirals"}
        One of `TOYS`.
    n_rows : int
        How many rows to draw.
    random_state : int, Generator or None
        The seed of the draws.

    Returns
    -------
    ndarray of shape (n_rows, 2)
        The draws.

    Raises
    ------
    ValueError
        If the name is unknown, or `n_rows` is not a count.

    Examples
    --------
    >>> from tfde_em.datasets import make_toy
    >>> make_toy("2spirals", 500, random_state=0).shape
    (500, 2)
    """
    if name not in TOYS:
        raise ValueError(f"Unknown toy set {name!r}; choose from {TOYS}.")
    _check_n_rows(n_rows, minimum=0)
    return _GENERATORS[name](n_rows, np.random.default_rng(random_state))


def load_toy(name: str, n_rows: int = 1750, random_state: Seed = None) -> Splits:
    """Draw three splits of a toy density, standardised by the training mean and deviation.

    Parameters
    ----------
    name : {"8gaussians", "checkerboard", "2spirals"}
        One of `TOYS`.
    n_rows : int
        Rows in each split. A deviation needs at least two.
    random_state : int, Generator or None
        The seed of the draws.

    Returns
    -------
    Splits
        Three arrays of shape (n_rows, 2).

    Raises
    ------
    ValueError
        If the name is unknown, or `n_rows` is below 2.
    """
    _check_n_rows(n_rows, minimum=2)
    splits = Splits(*np.split(make_toy(name, 3 * n_rows, random_state), 3))
    return standardise(splits, splits.train)
