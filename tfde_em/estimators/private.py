"""The density that is differentially private."""

import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Self, final

from tfde_em import arguments, io
from tfde_em.data.subjects import SubjectArgument
from tfde_em.estimators.persistence import Persistent, not_fitted
from tfde_em.estimators.protocol import Estimator
from tfde_em.estimators.queries import Queries
from tfde_em.privacy.budget import Budget
from tfde_em.privacy.columns import Measured, count_thresholds, measure_columns
from tfde_em.privacy.curator import Curator
from tfde_em.privacy.margins import Margin
from tfde_em.privacy.public import (
    PublicColumn,
    open_typed,
    public_columns,
    public_type,
    subject_positions,
)
from tfde_em.privacy.release import Release, fit_model
from tfde_em.privacy.rounds import N_ROUNDS
from tfde_em.progress import Progress, working
from tfde_em.tables import ByColumn, Ignored, Schema, Table
from tfde_em.tables.column import REASONS
from tfde_em.tables.inference import named_positions
from tfde_em.tables.sources import Source

if TYPE_CHECKING:
    from sklearn.utils import Tags


_MUCH_LOST = 0.15  # a share of the rows, which is worth a warning
_EPSILONS, _LEAST_DELTA = (1e-4, 1e6), 1e-100  # within which the accounting keeps its digits


@final
@dataclass(eq=False, repr=False)
class PrivateDensity(Estimator, Queries, Persistent):
    """A density that is differentially private, as are all its answers, draws and files.

    Only the columns' names and types, and these arguments, are public. Each fit spends the budget
    again. Print a fitted model to see what it was spent on.

    Parameters
    ----------
    epsilon : float
        The privacy budget. A smaller one hides more, and gives a coarser model.
    delta : float
        The chance that the guarantee fails. Keep it far below one over the number of rows.
    bounds : dict, optional
        `{column: (low, high)}`, with None for an end to be learned. A value outside is clamped.
        They must be known without looking at the rows.
    categories : dict, optional
        `{column: levels}`, for columns whose possible levels are public. Any other value counts as
        unknown. Levels that are not given are learned, and the rare ones are then lost.
    subject : column, list of columns or None
        The column that identifies a person, in a table with several rows for each. The guarantee is
        then for whole subjects. The last column is left out of the model, and rows that lack it are
        dropped.
    max_rows : int
        How many of a subject's rows are used, at random. The noise grows in proportion.
    categorical : list of columns, optional
        Numeric columns to treat as categories.
    random_state : int, generator or None
        Fixes the sequence of later draws. It never fixes the noise, so no fit can be repeated.
    n_jobs : int or None
        Threads for the queries; by default all cores that the process may use.
    progress : bool or "auto"
        Whether to show a bar. "auto" does on long work in a terminal or a notebook.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 5000, random_state=0)
    >>> tfde_em.PrivateDensity(epsilon=1.0).fit(X).sample(5).shape
    (5, 2)
    """

    epsilon: float
    delta: float = 1e-9
    _: KW_ONLY
    bounds: ByColumn | None = None
    categories: ByColumn | None = None
    subject: SubjectArgument = None
    max_rows: int = 1
    categorical: Iterable[Hashable] | Hashable = None
    random_state: arguments.Seed = None
    n_jobs: int | None = None
    progress: Progress = "auto"

    def fit(self, X: Table, y: object = None, *, sample_weight: object = None) -> Self:
        """Spend the budget on a table, and learn its joint density from the noisy counts.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have missing values, categories and dates.
        y : ignored
        sample_weight : None
            Weights are refused.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument is bad, before any row is read; or if the noise hides every column.
        TypeError
            If `X` is not an array or a frame in memory.
        """
        return self._fit(X, (), sample_weight)

    def _fit(self, X: Table, identifiers: Collection[Hashable], sample_weight: object) -> Self:
        """No budget is spent on `identifiers`, which are left out."""
        if sample_weight is not None:
            raise ValueError(
                "PrivateDensity takes no weights: one heavy row would change the counts by more "
                "than their noise can hide."
            )
        epsilon, delta, max_rows = self._checked_numbers()
        source, rng = open_typed(X), arguments.generator(self.random_state)
        subject = subject_positions(source, self.subject)
        reasons = dict.fromkeys(named_positions(source, identifiers), "identifier")
        reasons |= dict.fromkeys(subject[-1:], "subject")
        columns = public_columns(source, self.bounds, self.categories, self.categorical)
        columns = [each for each in columns if each.position not in reasons]
        budget = Budget(epsilon, delta, count_thresholds(columns))
        with working(1, self.progress, type(self).__name__, "rounds", N_ROUNDS) as work:
            curator = Curator(source, budget, subject, max_rows)
            measured = measure_columns(curator, columns)
            schema = _schema(source, {**measured.margins, **reasons}, subject)
            model, release = fit_model(curator, schema, measured, rng, work.advance)
        _warn_of_losses(schema, columns, measured)
        model = replace(model, generator=None if self.random_state is None else rng)
        vars(self).update(_fitted=model, _fitted_release=release)
        return self

    def _checked_numbers(self) -> tuple[float, float, int]:
        epsilon = arguments.number("epsilon", self.epsilon)
        delta = arguments.number("delta", self.delta, below=1)
        if not (_EPSILONS[0] <= epsilon <= _EPSILONS[1] and delta >= _LEAST_DELTA):
            raise ValueError(
                f"epsilon must lie between {_EPSILONS[0]:g} and {_EPSILONS[1]:g}, and delta "
                f"must be at least {_LEAST_DELTA:g}."
            )
        arguments.jobs(self.n_jobs)
        return epsilon, delta, arguments.whole_number("max_rows", self.max_rows)

    @property
    def release_(self) -> Release:
        """The fit's `epsilon`, `delta` and `rho`, and in `spent` the share for each purpose."""
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        release: Release = vars(self)["_fitted_release"]
        return release

    @property
    def subject_(self) -> SubjectArgument:
        """The column that tells subjects apart, a list of several, or None."""
        return self.model_.schema.subject_label

    def _state(self) -> io.Fields:
        return super()._state() | {"release": self.release_}

    def _restore(self, state: io.Fields) -> None:
        super()._restore(state)
        io.check_type(release := state["release"], Release, "release")
        release.check_suits(self.model_)
        vars(self).update(_fitted_release=release)

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        release, model = self.release_, self.model_
        assert model.precision is not None
        unit, n_rows = "any one row", model.precision.rows
        if model.schema.subject:
            unit = f"any one {self.subject_!r}, with up to {release.max_rows} of its rows used"
        lines = [
            f"PrivateDensity of {len(self.columns_)} columns, from about {n_rows:,.0f} rows",
            f"Private for {unit}: epsilon {release.epsilon:g}, delta {release.delta:g}",
            f"The budget (rho {release.rho:.3g}) was spent on:",
            *(f"{share:6.1%}  {purpose}" for purpose, share in release.spent.items()),
        ]
        if release.least_rows:
            lines.append(f"A level or a range needs about {release.least_rows:,.0f} rows to show")
        return "\n".join([*lines, model.account()])

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.non_deterministic = "density_estimator", True
        return tags


def _schema(source: Source, found: Mapping[int, Margin | str], subject: list[int]) -> Schema:
    kept = {j: each.column for j, each in sorted(found.items()) if isinstance(each, Margin)}
    if not kept:
        raise ValueError(
            "No column is left to model: the rows are too few to show any level or range under "
            "this epsilon. Give `categories` and `bounds`. This fit has spent part of its budget."
        )
    ignored = tuple(
        Ignored(j, source.label(j), public_type(source, j), each)
        for j, each in sorted(found.items())
        if isinstance(each, str)
    )
    names = source.names and tuple(map(source.label, kept))
    return Schema(
        tuple(kept.values()), names, source.backend, ignored, tuple(map(source.label, subject))
    )


def _warn_of_losses(schema: Schema, columns: list[PublicColumn], measured: Measured) -> None:
    """Only of what the noisy answers show."""
    found, n_rows, least_rows = measured
    if least_rows > _MUCH_LOST * n_rows:
        warnings.warn(
            f"The noise is large for about {n_rows:,.0f} rows. A category, a range of values "
            f"or a column's missing values may vanish from the model if under about "
            f"{least_rows:,.0f} rows have them. To reduce the noise, use fewer columns, or give "
            "`categories` and `bounds`.",
            stacklevel=4,
        )
    lost = [f"{c.name!r} ({REASONS[c.reason]})" for c in schema.ignored if c.position in found]
    if lost:
        warnings.warn(
            f"Left out of the model: {', '.join(lost)}. To keep a column that is no name or id, "
            "give its `categories` or `bounds`.",
            stacklevel=4,
        )
    if unused := [
        c.label for c in columns if c.bounds is not None and c.label in schema.categories
    ]:
        warnings.warn(f"The bounds of {unused} were not used, as those hold labels.", stacklevel=4)
