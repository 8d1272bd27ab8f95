"""An outlier detector whose threshold holds on new rows."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.applications.base import PARAMETERS, Application, checked_density
from tfde_em.applications.outliers.calibration import tempered_surprises
from tfde_em.applications.outliers.cells import CellModel
from tfde_em.applications.outliers.rising import without_rising
from tfde_em.applications.outliers.score import OutlierScore
from tfde_em.applications.outliers.suspects import list_suspects, unseen_labels
from tfde_em.applications.outliers.training import DENSITY_FOLDS, Training
from tfde_em.applications.outliers.verdict import reach_verdict
from tfde_em.arrays import Booleans, Floats, Integers
from tfde_em.data.sampling import row_slices
from tfde_em.estimators.density import Density, prepare_for
from tfde_em.progress import working
from tfde_em.relations.listing import Rules
from tfde_em.tables import Reader

if TYPE_CHECKING:
    from sklearn.utils import Tags

_EFFORT = 0.05  # the density only judges cells. Four times as much gains 0.01 in precision
_MARGIN = 0.1  # by which a row that breaks a rule scores under the threshold, at the least
_NEXT, _MISSED = 0.02, 0.25  # of the rows, past the threshold; and the share of them that warns


@final
@dataclass(eq=False, repr=False)
class OutlierDetector(Application):
    __doc__ = f"""Flag unlikely rows, and find the cells that are wrong.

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
        It also flags a row that holds a misspelling, or breaks a rule with hardly any exceptions.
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
        _cells: CellModel | float = field(init=False)  # an older file has only a tail's shape

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the rows, and set the threshold on held-out scores.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            It may have missing values, categories, dates, identifiers and outliers.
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
            if self.density is None:  # rare rows must teach it too, or they would look wrong
                copies = training.fit_copies(np.ones(len(usual), bool), 1)
            else:
                copies = training.fit_copies(usual, DENSITY_FOLDS)
                scored = training.score_by_copies(copies)
            cells = training.cell_model(copies)
            density = training.blaming_density(copies, usual, searched=self.density is None)
        self._adopt(density, offset_=scored.offset, _score=scored.score, _cells=cells)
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
        return self._scores(self._read(X))

    def _scores(self, reader: Reader) -> Floats:
        score, cells = self._score, self._cells

        def answer(rows: slice) -> Floats:
            scores = score.scores(raw := reader.numbers(rows))
            if not isinstance(cells, CellModel):
                return scores
            faulty = cells.are_faulty(raw, unseen_labels(reader, np.arange(rows.start, rows.stop)))
            return np.where(faulty, np.minimum(scores, self.offset_ - _MARGIN), scores)

        return self._runner(*score.members()).gather(reader.n_rows, (), answer)

    def _verdicts(self, reader: Reader, rows: Integers, sought: Booleans, part: str) -> Floats:
        """One `part` of a `Verdict`, for these rows."""
        cells, density, name = self._cell_model, self.density_, type(self).__name__
        found = np.empty((len(rows), len(cells.encoder.columns)))
        chunks = list(row_slices(*found.shape))
        with working(density.n_jobs, density.progress, name, "chunks", len(chunks)) as work:

            def store(some: slice) -> None:
                raw, labels = reader.numbers(rows[some]), unseen_labels(reader, rows[some])
                found[some] = getattr(reach_verdict(cells, raw, labels, sought[some]), part)
                work.advance()

            work.workers.map(store, chunks)
        return found

    @property
    def _cell_model(self) -> CellModel:
        _ = self.density_
        if not isinstance(self._cells, CellModel):
            raise ValueError("This detector was saved before it could find suspects. Fit it again.")
        return self._cells

    def suspects(self, X: Any, top: int | None = None) -> Any:
        """The cells most likely to be wrong, worst first. `X` may be the table of the fit.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or a dict for one row
        top : int, optional
            List this many cells. By default, the worst of each row that `predict` flags, if that
            row more likely than not has a wrong cell.

        Returns
        -------
        frame of the kind seen at fit, or a structured array
            `row` is a position. `column`, `value` and `suggestion` say what to change, and
            `reason` says why. Outside pandas and NumPy, all four are text.

        Raises
        ------
        ValueError
            If `top` is not a positive whole number, or the detector is from a file of 0.2.0.

        Examples
        --------
        >>> import numpy as np, tfde_em
        >>> parts = np.random.default_rng(0).integers(100, size=(500, 2))
        >>> X = np.column_stack([parts, parts.sum(axis=1)])
        >>> X[7, 2] += 2
        >>> tfde_em.OutlierDetector(random_state=0).fit(X).suspects(X)["reason"].tolist()
        ['column 2 should be column 0 + column 1']
        """
        cells, reader = self._cell_model, self._read(X)
        count = None if top is None else arguments.whole_number("top", top)
        scores = self._scores(reader)
        flagged = scores < self.offset_
        n_rows = len(scores) if count is not None else int(flagged.sum() + _NEXT * len(scores))
        rows = np.sort(scores.argsort(kind="stable")[:n_rows])
        ranks = self._verdicts(reader, rows, np.ones(len(rows), bool), "ranks")
        passed = (ranks >= 1) & ~flagged[rows, None]
        ranks -= passed
        if count is None and passed.any(axis=1).sum() > _MISSED * np.sum(~flagged[rows]) + 2:
            warnings.warn(
                "More rows seem to have a wrong cell than `contamination` lets the detector flag. "
                "To list them too, fit again with a higher one, or pass `top`.",
                stacklevel=2,
            )
        chosen = np.flatnonzero(ranks >= (1 if count is None else 0))
        chosen = chosen[np.argsort(-ranks.flat[chosen], kind="stable")[:count]]
        places, columns = np.divmod(chosen, ranks.shape[1])
        return list_suspects(cells, reader, rows[places], columns)

    @property
    def rules_(self) -> list[str]:
        """The relations that nearly all training rows keep, in words."""
        _ = self.density_
        return self._cells.relations.rules if isinstance(self._cells, CellModel) else Rules()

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
            It may have missing values, categories, dates, identifiers and outliers.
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
        joint, runner, shape = self.density_.model_.joint, self._runner(), self._cells
        if isinstance(shape, CellModel):
            flagged = self._scores(reader) < self.offset_
            return self._verdicts(reader, np.arange(reader.n_rows), flagged, "surprises")

        def answer(rows: slice) -> Floats:
            return tempered_surprises(joint.cell_surprises(reader.numbers(rows)), shape)

        return runner.gather(reader.n_rows, (runner.width,), answer, runner.width)

    def surprise(self, X: Any) -> Any:
        """-log of each cell's tail probability given the rest of its row.

        It is calibrated on held-out cells: about one correct cell in n exceeds log(n). A row's
        `suspects` come first, and its other cells are judged without them.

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
        name = "cells" if isinstance(self._cells, CellModel) else "tail_shape"
        learned = {"score": self._score, "offset": self.offset_, name: self._cells}
        return super()._state() | learned

    def _restore(self, state: io.Fields) -> None:
        density, score = checked_density(state["density"]), state["score"]
        io.check_type(score, OutlierScore, "score")
        io.check_type(state["offset"], float, "offset")
        levels = density.model_.schema.levels
        io.require(np.array_equal(score.encoder.levels, levels), "the score is of other columns")
        cells = state["cells"] if "cells" in state else state["tail_shape"]
        if isinstance(cells, CellModel):
            same = cells.relations.cells.schema.columns == density.model_.schema.columns
            io.require(same, "the cells are of other columns")
        else:
            io.require(
                type(cells) is float and 0 <= cells < np.inf, "tail_shape must not be negative"
            )
        self._adopt(density, offset_=state["offset"], _score=score, _cells=cells)

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags
