"""The density that needs no settings."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypedDict, final

import numpy as np

from tfde_em import arguments, io
from tfde_em.arrays import Floats
from tfde_em.data.rows import Split
from tfde_em.data.table import PreparedTable
from tfde_em.distributions.base import Distribution, Trainable
from tfde_em.distributions.chains.cp import CP
from tfde_em.distributions.chains.train import Train
from tfde_em.distributions.ensemble import Ensemble
from tfde_em.distributions.gaussian.mixture import GaussianMixture
from tfde_em.distributions.warped import unwarped
from tfde_em.encodings.views import Views
from tfde_em.estimators.density import PARAMETERS, Density, FitRecord, settings_for
from tfde_em.fitted import parameters
from tfde_em.progress import Work
from tfde_em.selection.ensemble_search import search_ensemble
from tfde_em.selection.joint_refit import refit_together

_FAMILIES: dict[type, str] = {Train: "TT", CP: "CP", GaussianMixture: "GMM"}


class MemberSummary(TypedDict):
    weight: float
    family: str
    rank: int
    order: list[Hashable]
    warped: list[Hashable]
    view: str
    score: float


@final
@dataclass(eq=False, repr=False)
class AutoDensity(Density):
    __doc__ = f"""A mixture of tensor trains and Gaussian mixtures, chosen on held-out rows.

    The models in the mixture are its members. Print a fitted model to see them. `rank_`, `order_`,
    `history_` and `converged_` are those of the member with the largest weight.

    Parameters
    ----------
    effort : float
        Trades time for quality. The search, and later queries, take time about in proportion.
    {PARAMETERS}

    Examples
    --------
    >>> import tfde_em
    >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
    >>> tfde_em.AutoDensity(effort=0.1).fit(X).sample(5).shape
    (5, 2)
    """

    effort: float = 1.0

    def _check_arguments(self, X: object = None) -> None:
        super()._check_arguments(X)
        arguments.number("effort", self.effort)

    def _train(
        self, table: PreparedTable, split: Split, work: Work, rng: np.random.Generator
    ) -> tuple[Distribution, FitRecord]:
        settings, levels = settings_for(table.encoder, work), table.schema.levels
        views = Views(table.encoder, split.rows.sample.values, split.rows.sample.weights)
        rows, held_out = split.all_rows(), split.held_out
        found = search_ensemble(
            split.rows, held_out, rows, levels, views, settings, self.effort, rng
        )
        ensemble = found.ensemble
        if held_out is not None:
            ensemble = refit_together(
                ensemble, table.encoder, rows.sample, held_out, self.effort, work.workers, rng
            )
        record = FitRecord(found.history, found.converged, table.n_rows, found.member_scores)
        return ensemble, record

    def _state(self) -> io.Fields:
        return super()._state() | {"member_scores": self._record.member_scores}

    def _restore(self, state: io.Fields) -> None:
        super()._restore(state)
        count = len([_unwarped(member) for member in self._ensemble.members])
        scores = io.checked_floats(state["member_scores"], "member_scores", count, finite=False)
        vars(self).update(_fitted_record=self._record._replace(member_scores=scores))

    @property
    def _ensemble(self) -> Ensemble:
        if not isinstance(ensemble := self.model_.distribution, Ensemble):
            raise ValueError("an AutoDensity must hold an ensemble")
        return ensemble

    @property
    def weights_(self) -> Floats:
        """The members' weights, largest first."""
        return np.array(self._ensemble.weights)

    @property
    def members_(self) -> list[MemberSummary]:
        """Each member's weight, family, rank, order and held-out score, as a dict.

        "view" names its transform of the numeric columns, and "warped" lists those that it changes.
        """
        labels, ensemble = self.columns_, self._ensemble
        scores = np.asarray(self._record.member_scores)
        return [
            MemberSummary(
                weight=float(weight),
                family=_FAMILIES[type(_unwarped(member))],
                rank=int(_unwarped(member).rank),
                order=[labels[column] for column in parameters.order(_unwarped(member))],
                warped=[labels[column] for column in unwarped(member)[1].splines],
                view=unwarped(member)[1].name,
                score=float(score),
            )
            for member, weight, score in zip(
                ensemble.members, ensemble.weights, scores, strict=True
            )
        ]

    @property
    def rank_(self) -> int:
        """The rank of the member with the largest weight."""
        return self.members_[0]["rank"]

    @property
    def order_(self) -> np.ndarray:
        """The columns in the order of the member with the largest weight."""
        return self._labels(map(self.model_.schema.position, self.members_[0]["order"]))

    def summary(self) -> str:
        """A readable account of the columns and the members, as `print` shows it.

        Returns
        -------
        str
        """
        members = self.members_
        lines = [
            f"AutoDensity of {len(self.columns_)} columns, from {self._record.n_rows:,} rows: "
            f"{len(members)} member{'s' * (len(members) > 1)}",
            self.model_.account(),
            "weight  family  rank  transform          held-out score  order",
        ]
        for member in members:
            order = _listed(member["order"]) if member["family"] == "TT" else ""
            line = "{weight:6.1%}  {family:6}  {rank:4}  {view:17}  {score:14.3f}  {0}"
            lines.append(line.format(order, **member).rstrip())
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.summary() if self.__sklearn_is_fitted__() else repr(self)


def _unwarped(member: Distribution) -> Trainable:
    inner = unwarped(member)[0]
    if not isinstance(inner, Train | CP | GaussianMixture):
        raise ValueError("an AutoDensity cannot hold such members")
    return inner


def _listed(labels: list[Hashable], most: int = 8) -> str:
    return ", ".join(map(str, labels[:most])) + ", ..." * (len(labels) > most)
