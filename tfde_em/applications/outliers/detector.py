"""An outlier detector whose threshold holds on new rows."""

from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.applications.base import PARAMETERS, Application, checked_density
from tfde_em.applications.outliers.calibration import tempered_surprises
from tfde_em.applications.outliers.rising import without_rising
from tfde_em.applications.outliers.score import OutlierScore
from tfde_em.applications.outliers.training import DENSITY_FOLDS, Training
from tfde_em.arrays import Floats
from tfde_em.estimators.density import Density, prepare_for
from tfde_em.progress import working
from tfde_em.tables import Reader

if TYPE_CHECKING:
    from sklearn.utils import Tags

_EFFORT = 0.05  # the density only blames cells, which four times as much does no better


@final
@dataclass(eq=False, repr=False)
class OutlierDetector(Application):
    __doc__ = f"""Flag unlikely rows, and say which cells are to blame.

    Scores have no units, and mean the same whatever cells a row lacks. Like scikit-learn's, they
    are higher for more normal rows, and `predict` gives -1 for an outlier and 1 for the rest.

    Parameters
    ----------
    density : an unfitted density, optional
        Scores the rows and blames the cells. By default a few coarse and fine densities score,
        and a quick `AutoDensity` blames. The fitted copy, `density_`, is trained without the rows
        that look like outliers.
    contamination : float
        The share of new rows, like the training rows, that `predict` flags: above 0, up to 0.5.
    rising : "auto" or list of columns
        The columns to leave out because later rows go beyond them, such as timestamps and row
        numbers. "auto" finds those that only rise or only fall, and warns. `()` keeps them all.
    {PARAMETERS}

    Attributes
    ----------
    offset_ : float
        The score under which a row is flagged.

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 100, random_state=0)
    >>> tfde_em.OutlierDetector(random_state=0).fit(X).predict([[0.0, 50.0]]).tolist()
    [-1]
    """

    density: Density | None = None
    _: KW_ONLY
    contamination: float = 0.05
    rising: Iterable[Hashable] | Hashable = "auto"

    if TYPE_CHECKING:  # set by a fit, and no arguments
        offset_: float = field(init=False)
        _score: OutlierScore = field(init=False)
        _tail_shape: float = field(init=False)

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the rows, and set the threshold on held-out scores.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have gaps, categories, dates, identifiers and odd rows.
        y : ignored
        sample_weight : array of shape (rows,), optional
            As for a density. `contamination` is then a share of the weight.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument or the table is bad, or fewer than 4 rows have an observed cell.
        TypeError
            If `density` is not a density, or `X` is held by Dask.
        """
        self._refuse_dask(X)
        share = arguments.number("contamination", self.contamination)
        if share > 0.5:
            raise ValueError(f"contamination must be at most 0.5, not {share!r}.")
        template, name = self._template(self.density, _EFFORT), type(self).__name__
        rng = arguments.generator(template.random_state)
        with working(template.n_jobs, template.progress, name) as work:
            table = prepare_for(template, X, sample_weight, name)
            # A fitted start fixes the columns.
            if not isinstance(getattr(template, "init", None), Density):
                table = without_rising(table, self.rising)
            training = Training(table, template, share, work, rng)
            scored = training.score_by_groups(robust_only=self.density is not None)
            usual = training.usual_rows(scored)
            copies = training.fit_copies(usual, 1 if self.density is None else DENSITY_FOLDS)
            if self.density is not None:
                scored = training.score_by_copies(copies)
            shape = training.tail_shape(copies)
            density = training.blaming_density(copies, usual, searched=self.density is None)
        self._adopt(density, offset_=scored.offset, _score=scored.score, _tail_shape=shape)
        return self

    def score_samples(self, X: Any) -> Floats:
        """About 0 for a typical row, and lower for an odd one.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows,)
            A row with nothing observed scores 0.
        """
        reader, score = self._read(X), self._score
        runner = self._runner(*score.members())
        return runner.gather(reader.n_rows, (), lambda rows: score.scores(reader.numbers(rows)))

    def decision_function(self, X: Any) -> Floats:
        """`score_samples` less `offset_`: negative for an outlier.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and 1 for any other row.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        array of shape (rows,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and flag the same rows. They look more normal than new ones, so fewer may be.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have gaps, categories, dates, identifiers and odd rows.
        y : ignored
        sample_weight : array of shape (rows,), optional
            As for a density. `contamination` is then a share of the weight.

        Returns
        -------
        array of shape (rows,)
            -1 for an outlier, and 1 for any other row.

        Raises
        ------
        ValueError
            If an argument or the table is bad, or fewer than 4 rows have an observed cell.
        TypeError
            If `density` is not a density, or `X` is held by Dask.
        """
        return self.fit(X, y, sample_weight).predict(X)

    def _surprises(self, reader: Reader) -> Floats:
        joint, novelty, runner = self.density_.model_.joint, self._score.novelty, self._runner()

        def tempered(raw: Floats) -> Floats:
            return tempered_surprises(joint.cell_surprises(raw), self._tail_shape)

        def answer(rows: slice) -> Floats:
            if novelty is None:
                return tempered(reader.numbers(rows))
            raw = novelty.snapped(reader.numbers(rows))
            least = novelty.surprises(raw)
            # The count alone tells how rare an unseen level is.
            found = np.maximum(tempered(raw) * ~((least > 0) & (joint.encoder.levels > 0)), least)
            # A value like no training row's must not make the rest of its row look odd.
            if (odd := least.any(axis=1)).any():
                others = tempered(np.where(least > 0, np.nan, raw)[odd])
                found[odd] = np.where(least[odd] > 0, found[odd], others)
            return found

        return runner.gather(reader.n_rows, (runner.width,), answer, runner.width)

    def surprise(self, X: Any) -> Any:
        """-log of each cell's tail probability given the rest of its row.

        It is calibrated on held-out cells: about one usual cell in n exceeds log(n).

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row

        Returns
        -------
        table like `X`
            NaN for a missing cell, and in an ignored column.
        """
        reader = self._read(X)
        return reader.labelled(self._surprises(reader))

    def blame(self, X: Any, top: int | None = None) -> np.ndarray:
        """The column of each row's most surprising cell.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row
        top : int, optional
            Rank this many columns, most surprising first.

        Returns
        -------
        array of shape (rows,), or (rows, top)
            Past a row's observed cells the entry is None after a fit on a frame, and else -1.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 100, random_state=0)
        >>> detector = tfde_em.OutlierDetector(random_state=0).fit(X)
        >>> detector.blame([[0.0, 50.0]]).tolist()
        [1]
        """
        reader, count = self._read(X), 1 if top is None else arguments.whole_number("top", top)
        surprises, schema = self._surprises(reader), self.density_.model_.schema
        ranking = np.argsort(-surprises, axis=1, kind="stable")[:, :count]
        ranking[np.isnan(np.take_along_axis(surprises, ranking, 1))] = -1
        lacking = min(count, len(schema.all_labels)) - ranking.shape[1]
        ranking = np.pad(ranking, [(0, 0), (0, lacking)], constant_values=-1)
        if schema.names is None:
            labels = np.array([*schema.labels, -1])
        else:
            labels = np.fromiter((*schema.labels, None), object)
        return labels[ranking[:, 0] if top is None else ranking]

    def _state(self) -> io.Fields:
        learned = {"score": self._score, "offset": self.offset_, "tail_shape": self._tail_shape}
        return super()._state() | learned

    def _restore(self, state: io.Fields) -> None:
        density, score = checked_density(state["density"]), state["score"]
        io.check_type(score, OutlierScore, "score")
        io.check_type(state["offset"], float, "offset")
        levels = density.model_.schema.levels
        io.require(np.array_equal(score.encoder.levels, levels), "the score is of other columns")
        shape = state["tail_shape"]
        io.require(type(shape) is float and 0 <= shape < np.inf, "tail_shape must not be negative")
        self._adopt(density, offset_=state["offset"], _score=score, _tail_shape=shape)

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags
