"""An outlier detector whose threshold holds on new rows."""

from typing import Any, Self, final

import numpy as np

from tfde_em.applications.base import PARAMETERS, Application
from tfde_em.applications.detector_models import PANEL, ROBUST, fit_views
from tfde_em.applications.detector_scores import Fold, Judge, count_features
from tfde_em.arrays import Floats
from tfde_em.data.batch import Batch
from tfde_em.data.rows import MemoryRows, Split
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.estimators import arguments
from tfde_em.estimators.density import Density, prepare_for
from tfde_em.estimators.progress import working
from tfde_em.estimators.queries import cell_surprises
from tfde_em.fitting.loop import Settings
from tfde_em.io import checked_floats, require

_EFFORT = 0.05
_FOLDS, _ENOUGH_HELD = 4, 2000
_MOST_ROWS = 50_000


@final
class OutlierDetector(Application):
    __doc__ = f"""Flag rows that the density finds unlikely, and say which cells are to blame.

    Scores have no units, and mean the same whatever cells a row lacks. Like scikit-learn's, they
    are higher for more normal rows, and `predict` gives -1 for an outlier and 1 for the rest.

    Parameters
    ----------
    density : an unfitted density, optional
        Scores the rows and blames the cells. By default a panel of coarse and fine densities
        scores, and a quick `AutoDensity` blames. The fitted copy, `density_`, is trained without
        the rows that look like outliers.
    contamination : float
        The share of new rows, like the training rows, that `predict` flags: above 0, up to 0.5.
    {PARAMETERS}
    """

    offset_: float
    _judge: Judge

    def __init__(
        self,
        density: Any = None,
        *,
        contamination: float = 0.05,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: Any = "auto",
    ) -> None:
        self.density, self.contamination = density, contamination
        self.random_state, self.n_jobs, self.progress = random_state, n_jobs, progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the rows, and set the threshold on held-out scores. `y` is ignored."""
        self._refuse_dask(X)
        share = arguments.number("contamination", self.contamination)
        if share > 0.5:
            raise ValueError(f"contamination must be at most 0.5, not {share!r}.")
        template, name = self._template(self.density, _EFFORT), type(self).__name__
        rng = arguments.generator(template.random_state)
        with working(template.n_jobs, template.progress, name) as work:
            table, (workers, on_pass) = prepare_for(template, X, None, name), work
            schema, encoder, rows = table.schema, table.encoder, table.split(None, rng).rows
            settings = Settings(Prior(encoder.floors), workers=workers, on_pass=on_pass)
            batch = rows.sample[:_MOST_ROWS]
            splits, plans = _splits(batch), PANEL if self.density is None else (ROBUST,)
            folds = [
                Fold(fit_views(plans, train, schema.levels, settings, rng), held)
                for train, held in splits
            ]
            screen, scores = Judge.calibrated(folds, share, workers, rng)

            def learn(train: Batch) -> Density:
                tame = _tame(train, screen, share)
                n_held = template._count_held_out(len(tame))
                held = tame[:n_held] if n_held else None
                split = Split(MemoryRows(tame[n_held:]), held)
                return template.__sklearn_clone__()._fit(table, split, work, rng)

            judge, copies = screen, []
            if self.density is not None:
                copies = [learn(train) for train, _ in splits]
                folds = [
                    Fold(((copy.model_.distribution,),), held)
                    for copy, (_, held) in zip(copies, splits, strict=True)
                ]
                judge, scores = Judge.calibrated(folds, share, workers, rng)
            # A table that needs only one fold has rows to spare.
            density = copies[0] if len(copies) == 1 else learn(batch)
        # With these plotting positions, a new row falls below the quantile exactly that often.
        offset = float(np.quantile(scores, share, method="weibull"))
        self._adopt(density, offset_=offset, _judge=judge)
        return self

    def score_samples(self, X: Any) -> Floats:
        """About 0 for a typical row, and lower for an odd one."""
        reader = self._read(X)

        def answer(rows: slice) -> Floats:
            raw, encoder = reader.numbers(rows), self.density_.model_.encoder
            unseen = encoder.encode(raw).penalties
            return self._judge.scores(
                encoder.encode(raw)[0], 0.0 if unseen is None else unseen.sum(axis=1)
            )

        return self._runner(*self._judge.members).gather(reader.n_rows, (), answer)

    def decision_function(self, X: Any) -> Floats:
        """`score_samples` less `offset_`: negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Rows that a model has learned from look more normal, so it may flag fewer of them."""
        return self.fit(X).predict(X)

    def surprise(self, X: Any) -> Any:
        """-log of each cell's tail probability given the rest of its row, as a table like `X`."""
        return self.density_.surprise(X)

    def blame(self, X: Any, top: int | None = None) -> np.ndarray:
        """The column of each row's most surprising cell, or with `top` a (rows, top) ranking.

        Where a row has no more observed cells, the entry is None after a fit on a frame, else -1.
        """
        reader, count = self._read(X), 1 if top is None else arguments.whole_number("top", top)
        surprises = cell_surprises(self.density_.model_, self._runner(), reader)
        ranking = np.argsort(-surprises, axis=1, kind="stable")[:, :count]
        ranking[np.isnan(np.take_along_axis(surprises, ranking, 1))] = -1
        if (names := self.density_.model_.schema.names) is not None:
            ranking = np.fromiter((*names, None), object)[ranking]
        return ranking[:, 0] if top is None else ranking

    def _state(self) -> dict[str, Any]:
        arrays = {
            name: getattr(self._judge, name)
            for name in ("probes", "middles", "spreads", "threshold")
        }
        return super()._state() | arrays | {"panels": self._judge.panels, "offset": self.offset_}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        levels = self.density_.model_.schema.levels
        panels = tuple(tuple(map(tuple, views)) for views in state["panels"])
        views = [view for views in panels for view in views]
        suited = (
            isinstance(member, Distribution) and np.array_equal(member.levels, levels)
            for view in views
            for member in view
        )
        require(views and all(views) and all(suited), "a view does not suit the columns")
        require(len(set(map(len, panels))) == 1, "the panels differ in their views")
        probes = checked_floats(state["probes"], "probes", None, len(levels))
        n_views = len(panels[0])
        n_features = count_features(n_views, len(levels))
        codes = probes[:, levels > 0]
        require(
            len(probes) and ((codes >= 0) & (codes < levels[levels > 0])).all(),
            "a probe is not a row",
        )
        middles, spreads = (
            checked_floats(state[key], key, n_features, n_views) for key in ("middles", "spreads")
        )
        self._judge = Judge(
            panels,
            probes,
            middles,
            spreads,
            checked_floats(state["threshold"], "threshold", n_features),
        )
        self.offset_ = float(state["offset"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags


def _splits(batch: Batch) -> list[tuple[Batch, Floats]]:
    """Training and held-out rows of as many folds as it takes to place a threshold."""
    n_rows = len(batch)
    if n_rows < _FOLDS:
        raise ValueError(f"OutlierDetector needs at least {_FOLDS} rows, but n_samples={n_rows}.")
    size = min(n_rows // _FOLDS, 3 * _ENOUGH_HELD)
    starts = range(0, size * min(_FOLDS, -(-_ENOUGH_HELD // size)), size)
    return [
        (Batch.join(batch[:at], batch[at + size :]), batch.values[at : at + size]) for at in starts
    ]


def _tame(batch: Batch, judge: Judge, share: float) -> Batch:
    """The rows but for the oddest `share`, and any others that lie far past the usual tail."""
    scores = judge.scores(batch.values)
    far = min(-2.5, np.median(scores))
    return batch[np.flatnonzero(scores >= max(far, np.quantile(scores, share, method="lower")))]
