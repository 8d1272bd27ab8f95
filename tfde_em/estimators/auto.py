"""The density that needs no settings."""

from collections.abc import Callable
from typing import Any, final

import numpy as np

from tfde_em.arrays import Floats
from tfde_em.distributions.base import Distribution, Prior
from tfde_em.distributions.cp import CP
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.gaussian import GaussianMixture
from tfde_em.distributions.train import Train
from tfde_em.distributions.warped import Warped
from tfde_em.estimators import arguments
from tfde_em.estimators.density import Density, Record
from tfde_em.estimators.training import Training
from tfde_em.fitting.loop import Settings
from tfde_em.io import checked_floats, require
from tfde_em.selection.ensemble_search import search_ensemble
from tfde_em.workers import Workers

_FAMILIES: dict[type, str] = {Train: "TT", CP: "CP", GaussianMixture: "GMM"}


@final
class AutoDensity(Density):
    """A mixture of tensor trains and Gaussian mixtures, chosen and weighted on held-out rows.

    Print a fitted model to see what it chose. `rank_`, `order_`, `history_` and `converged_` are
    those of its heaviest member.

    Parameters
    ----------
    effort : float
        Trades time for quality. The search, and later queries, take time about in proportion.
    validation_fraction : float or None
        The share of rows held out to choose and weigh the members. They return for a last refit.
    categorical : list of columns, optional
        Numeric columns to treat as categories.
    random_state : int, generator or None
    n_jobs : int or None
        Threads; all cores by default. The result is the same for any number.
    progress : bool or "auto"
    """

    def __init__(
        self,
        effort: float = 1.0,
        *,
        validation_fraction: float | None = 0.1,
        categorical: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: Any = "auto",
    ) -> None:
        self.effort, self.validation_fraction = effort, validation_fraction
        self.categorical, self.random_state = categorical, random_state
        self.n_jobs, self.progress = n_jobs, progress

    @property
    def _searches(self) -> bool:
        return True

    def _check_arguments(self) -> None:
        super()._check_arguments()
        arguments.number("effort", self.effort)

    def _train(
        self,
        training: Training,
        workers: Workers,
        on_pass: Callable[[], object],
        rng: np.random.Generator,
    ) -> tuple[Distribution, Record]:
        schema, encoder, rows, held_out, _ = training
        settings = Settings(Prior(encoder.floors, 1.0), workers=workers, on_pass=on_pass)
        found = search_ensemble(
            rows, held_out, training.all_rows(), schema.levels, settings, self.effort, rng
        )
        record = Record(found.history, found.converged, training.n_rows, found.member_scores)
        return found.ensemble, record

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"member_scores": self._record.member_scores}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        ensemble = self._ensemble
        require(type(ensemble) is Ensemble, "an AutoDensity must hold an ensemble")
        known = all(type(_unwarped(member)) in _FAMILIES for member in ensemble.members)
        require(known, "an AutoDensity cannot hold such members")
        scores = checked_floats(
            state["member_scores"], "member_scores", len(ensemble.weights), finite=False
        )
        self._record = self._record._replace(member_scores=scores)

    @property
    def _ensemble(self) -> Any:
        return self.model_.distribution

    @property
    def weights_(self) -> Floats:
        """The members' weights, heaviest first."""
        return np.array(self._ensemble.weights)

    @property
    def members_(self) -> list[dict[str, Any]]:
        """Each member's weight, family, rank, column order, warped columns and held-out score."""
        labels, found = self.columns_, []
        scores = self._record.member_scores
        for member, weight, score in zip(
            self._ensemble.members, self.weights_, scores, strict=True
        ):
            inner = _unwarped(member)
            order = (
                inner.cores.structure.columns if isinstance(inner, Train) else range(len(labels))
            )
            found.append(
                {
                    "weight": float(weight),
                    "family": _FAMILIES[type(inner)],
                    "rank": int(inner.rank),
                    "order": [labels[column] for column in order],
                    "warped": [labels[column] for column in getattr(member, "warps", ())],
                    "score": float(score),
                }
            )
        return found

    @property
    def rank_(self) -> int:
        return int(self.members_[0]["rank"])

    @property
    def order_(self) -> np.ndarray:
        return self._labels(map(self.model_.schema.position, self.members_[0]["order"]))

    def summary(self) -> str:
        """A readable account of the members."""
        members = self.members_
        lines = [
            f"AutoDensity of {self.n_features_in_} columns, from {self._record.n_rows:,} rows: "
            f"{len(members)} member{'s' * (len(members) > 1)}",
            "weight  family  rank  warped  held-out score  order",
        ]
        for member in members:
            order = _listed(member["order"]) if member["family"] == "TT" else ""
            line = "{weight:6.1%}  {family:6}  {rank:4}  {0:6}  {score:14.3f}  {1}"
            lines.append(line.format("yes" if member["warped"] else "no", order, **member).rstrip())
        if warped := max((member["warped"] for member in members), key=len):
            lines.append(
                f"Warped members see {len(warped)} columns through asinh: {_listed(warped)}"
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.summary() if self.__sklearn_is_fitted__() else repr(self)


def _unwarped(member: Distribution) -> Any:
    return member.inner if isinstance(member, Warped) else member


def _listed(labels: list[Any], most: int = 8) -> str:
    return ", ".join(map(str, labels[:most])) + ", ..." * (len(labels) > most)
