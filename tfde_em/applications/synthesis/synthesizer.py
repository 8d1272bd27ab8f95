"""The estimator that users call."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.applications.base import PARAMETERS, SUBJECTS, Application, checked_density
from tfde_em.applications.synthesis.disclosure import LEAST_HELD_OUT
from tfde_em.applications.synthesis.drawing import Sampler, UserRule, apply_rule, rule_name
from tfde_em.applications.synthesis.history_drawing import HistorySampler
from tfde_em.applications.synthesis.history_fit import fit_histories
from tfde_em.applications.synthesis.moments import fit_tilt
from tfde_em.applications.synthesis.plan import DrawingPlan
from tfde_em.applications.synthesis.preparation import Prepared, prepare
from tfde_em.applications.synthesis.private import named_identifiers, private_sampler
from tfde_em.applications.synthesis.report import NOT_PRIVATE, Blocks, Report, compare
from tfde_em.arrays import Floats
from tfde_em.data.histories import time_label
from tfde_em.data.subjects import SubjectArgument, named_columns
from tfde_em.data.weights import as_shares
from tfde_em.estimators.density import Density
from tfde_em.estimators.persistence import not_fitted
from tfde_em.estimators.private import PrivateDensity
from tfde_em.limits import check_result
from tfde_em.progress import working
from tfde_em.relations.listing import Rules
from tfde_em.tables import ByColumn, Table, read_weights

_EFFORT = 8.0  # only the fit pays for a large model. At 6, realism falls by about 0.007
_LATER_EFFORT = 0.3  # each later row is a query. At 1 they take twice as long, and are no better
_REPORTED_ROWS = 2000, 20_000  # the least and the most whose distances a report measures
_DRAWS_A_ROW = 10  # for its regressions, so that their noise is small beside the rows'


@final
@dataclass(eq=False, repr=False)
class Synthesizer(Application):
    __doc__ = f"""Draw realistic rows that keep a table's statistics, rules and missing values.

    A draw equals a training row about as often as a fresh row from the same source does.
    That is not differential privacy, for which `density` must be a `PrivateDensity`.

    Parameters
    ----------
    density : an unfitted density, optional
        By default a thorough `AutoDensity`. The fitted copy is `density_`. It models the columns
        that are not computed from others, and which values are missing. With subjects it is that of
        first rows. With a `PrivateDensity`, nothing else is learned: no rule, identifier, subject
        or history.
    rules : sequence of functions
        Each takes a table and gives a boolean for each row. Rows that fail are drawn again.
    identifiers : "auto" or list of columns
        The columns of numbers or text that get fresh, distinct values; `()` is none. "auto" takes
        names and free text, and with a warning a number that counts the rows and is unrelated to
        every other column.
    {SUBJECTS}
    {PARAMETERS}

    Examples
    --------
    >>> import numpy as np, tfde_em
    >>> parts = np.random.default_rng(0).integers(100, size=(200, 2))
    >>> X = np.column_stack([parts, parts.sum(axis=1)])
    >>> tfde_em.Synthesizer(tfde_em.GMMDensity(2), random_state=0).fit(X).rules_
    column 2 = column 0 + column 1
    """

    density: Density | PrivateDensity | None = None
    rules: Sequence[UserRule] = ()
    _: KW_ONLY
    identifiers: str | Sequence[Hashable] = "auto"
    subject: SubjectArgument = "auto"
    time: Hashable = "auto"

    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn a table's rules, and the density of what they leave free.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), optional
            Survey weights, or the counts of a table of frequencies. The draws need no weights.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the table cannot be read, has under four rows or subjects, or has a subject of over
            5,000 rows, or if one of `rules` is almost never met.
        TypeError
            If `rules` is not a sequence of functions, or `X` is a Dask table.
        """
        rules = self._user_rules()
        if isinstance(self.density, PrivateDensity):
            return self._fit_privately(self.density.__sklearn_clone__(), X, sample_weight)
        template = self._template(self.density, _EFFORT)
        if isinstance(getattr(template, "init", None), Density):
            raise ValueError("density cannot start from a fitted model, as it sees other columns.")
        self._refuse_dask(X)
        rng = arguments.generator(template.random_state)
        name = type(self).__name__
        template = self._with_subject(template, self.subject)
        found = prepare(template, X, sample_weight, self.identifiers, self.time, name, rng)
        unnamed = dict.fromkeys(["categorical", "bounds", "subject"])  # they speak of X's columns
        template.set_params(**unnamed)
        sampler: Sampler
        if found.plan.cells.schema.subject:
            later = self._template(self.density, _LATER_EFFORT).set_params(**unnamed)
            sampler = fit_histories(template, later, found, rng)
        else:
            sampler = _fit_rows(template, found, rng)
        if rules:
            # So that a rule which is almost never met fails now, and not in `sample`.
            trial = sampler.draw(100, rules, None, int(rng.integers(2**63)))
            for index, rule in enumerate(rules if found.plan.cells.schema.subject else ()):
                if not apply_rule(rule, index, found.plan.cells.table(trial, 0), len(trial)).all():
                    raise ValueError(
                        f"{rule_name(rule, index)} looks at a subject's other rows, but a rule "
                        "sees each row on its own. Filter the drawn subjects instead."
                    )
        self._adopt(sampler.density, _learned=sampler)
        return self

    def _fit_privately(self, density: PrivateDensity, X: Table, sample_weight: object) -> Self:
        if self.time is not None and not arguments.is_word(self.time, "auto"):
            raise ValueError("A PrivateDensity learns no histories, so it takes no `time`.")
        if self.subject is not None and not arguments.is_word(self.subject, "auto"):
            if density.subject is not None and named_columns(density.subject) != named_columns(
                self.subject
            ):
                raise ValueError(
                    f"subject is {self.subject!r}, but density has {density.subject!r}."
                )
            density.set_params(subject=self.subject)
        density.set_params(**self._shared_arguments())
        density._fit(X, named_identifiers(self.identifiers), sample_weight)  # noqa: SLF001
        self._adopt(density, _learned=private_sampler(density))
        return self

    def _user_rules(self) -> Sequence[UserRule]:
        rules = [self.rules] if callable(self.rules) else self.rules
        if not isinstance(rules, Sequence) or not all(map(callable, rules)):
            raise TypeError(
                "rules must be a list of functions, each from a table to a boolean for each row, "
                f"not {self.rules!r}."
            )
        return rules

    @property
    def _sampler(self) -> Sampler:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        sampler: Sampler = vars(self)["_learned"]
        return sampler

    def sample(
        self,
        n: int = 1,
        given: ByColumn | None = None,
        random_state: arguments.Seed = None,
    ) -> Table:
        """Draw synthetic rows.

        Parameters
        ----------
        n : int
            The number of rows. They come in whole subjects, but for the last.
        given : dict, optional
            An event that every row lies in. By column: a value, a closed range `(low, high)` with
            None for an open end, or a list or set of values. On a column that changes within a
            subject, it keeps just those of each history's rows.
        random_state : int, generator or None
            By default the model's own sequence of draws goes on.

        Returns
        -------
        array or frame of shape (n, columns)
            Of the kind seen at fit, with its columns, order and types.

        Raises
        ------
        ValueError
            If `given` names an identifier or an unknown column or category, or if it or one of
            `rules` is almost never met.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> model = tfde_em.Synthesizer(tfde_em.GMMDensity(2)).fit(X)
        >>> bool((model.sample(5, given={0: (1, None)})[:, 0] >= 1).all())
        True
        """
        cells, n = self._sampler.plan.cells, arguments.whole_number("n", n)
        check_result(n, len(cells.columns))
        seed = self.density_.model_.next_seed(random_state)
        return cells.table(self._sampler.draw(n, self._user_rules(), given, seed), seed)

    def report(
        self,
        real: Table,
        random_state: arguments.Seed = 0,
        *,
        held_out: Table | None = None,
        draws: Table | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Report:
        """Compare draws with real rows. Print the result, or give it to `plot.report`.

        Parameters
        ----------
        real : array or frame of shape (rows, columns)
            The training rows, to check regressions and to look for copying; or other real rows,
            to judge realism fairly.
        random_state : int, generator or None
        held_out : array or frame, optional
            At least 20 rows or subjects from the same source that the fit never saw. With them, the
            report tests whether the draws tell anything about those of `real` in particular.
        draws : array or frame, optional
            The synthetic rows to judge, such as those of a release. By default, new ones.
        sample_weight : array of shape (rows,), optional
            The weights of `real`, if the fit had any.

        Returns
        -------
        mapping
            `["columns"][column]` and `["pairs"][one, other]` have a "distance" from 0 to 1, and
            the one that arises "by chance". `["rules"][sentence]` has the share of "real" and of
            "drawn" rows that keep it. `["regressions"][outcome, predictor]` has the "real" and the
            "drawn" coefficient, and by how many standard errors it is off. `["effects kept"]` and
            `["coefficients off"]` sum those up. `["copies"]` has the share of draws that equal a
            real row, and `["closeness"]` is well over 1 if they lie near one. `["identifiers"]`
            lists the columns that get fresh values. `held_out` adds `["membership"]` and
            `["inference"][column]`. With subjects, those two, copies and closeness compare whole
            subjects. `["histories"][column]` then has its correlation with earlier rows,
            `["memory gap"]` the mean error in those, and `["sizes"]` the rows of a subject.
            A report is never private. With a `PrivateDensity`, a warning and `["caution"]` say so.

        Raises
        ------
        ValueError
            If a table's columns are not those of the fit, or `held_out` is too small.

        Examples
        --------
        >>> import tfde_em
        >>> X = tfde_em.datasets.make_toy("8gaussians", 200, random_state=0)
        >>> report = tfde_em.Synthesizer(tfde_em.GMMDensity(8)).fit(X).report(X)
        >>> report["columns"][0]["distance"] < 0.2
        True
        """
        sampler, rng = self._sampler, arguments.generator(random_state)
        plan = sampler.plan
        cells, seed, name = plan.cells, int(rng.integers(2**63)), type(self).__name__
        for argument, table in {"held_out": held_out, "draws": draws}.items():
            if np.isscalar(table):
                raise TypeError(f"{argument} must be a table of rows, not {table!r}.")
        block, rules = cells.read(real, name), self._user_rules()
        weights = read_weights(sample_weight, len(block))
        weights = np.ones(len(block)) if weights is None else as_shares(weights)
        others = None
        if held_out is not None:
            others = cells.read(held_out, name)
            others = others[sampler.order(others, rng)]
            if (count := len(cells.histories(others).sizes)) < LEAST_HELD_OUT:
                noun = "subjects" if cells.schema.subject else "rows"
                raise ValueError(f"held_out has {count} {noun}, and needs {LEAST_HELD_OUT}.")
        least, most = _REPORTED_ROWS
        if own := draws is None:
            count = int(np.clip(len(block), least, most))
            ample = max(count, min(_DRAWS_A_ROW * len(block), 2 * most))
            drawn = sampler.draw(ample, rules, None, seed)
            if cells.schema.subject:  # the last is cut short
                drawn = drawn[: cells.histories(drawn).starts[-1] or None]
            draws = cells.table(drawn, seed) if rules else None
        else:
            drawn, count = cells.read(draws, name), most
        kept = [[~rule.broken(rows, cells) for rows in (block, drawn)] for rule in plan.listed]
        for index, rule in enumerate(rules):
            tables = (real, len(block)), (draws, len(drawn))
            kept.append([apply_rule(rule, index, *table) for table in tables])
        shares = [(float(one.mean()), float(other.mean())) for one, other in kept]
        rows = np.flatnonzero(weights)
        rows = rows[sampler.order(block[rows], rng)][: 5 * most]
        drawn = drawn if own else drawn[sampler.order(drawn, rng)]
        blocks = Blocks(block[rows], weights[rows], drawn, count, others)
        report = compare(cells, blocks, dict(zip(self.rules_, shares, strict=True)))
        if isinstance(self.density_, PrivateDensity):
            report["caution"] = NOT_PRIVATE
            warnings.warn(NOT_PRIVATE, stacklevel=2)
        return report

    @property
    def rules_(self) -> list[str]:
        """The rules that every drawn row keeps, in words: the learned ones, and then the user's."""
        plan = self._sampler.plan
        own = [rule_name(rule, index) for index, rule in enumerate(self._user_rules())]
        return Rules([rule.words(plan.cells) for rule in plan.listed] + own)

    @property
    def subject_(self) -> SubjectArgument:
        """The column that tells subjects apart, a list of several, or None."""
        private = isinstance(self.density_, PrivateDensity)
        return (self.density_.model_ if private else self._sampler.plan.cells).schema.subject_label

    @property
    def time_(self) -> Hashable:
        """The column that orders each subject's rows, or None if the table's order does."""
        return time_label(self._sampler.plan.cells.schema, getattr(self._sampler, "clock", None))

    @property
    def n_features_in_(self) -> int:
        """The number of columns, with any that are ignored."""
        return len(self._sampler.plan.cells.schema.all_labels)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, if all are strings."""
        labels = self._sampler.plan.cells.schema.all_labels
        if not all(isinstance(label, str) for label in labels):
            raise AttributeError("feature_names_in_ needs columns whose names are all strings.")
        return np.array(labels, dtype=object)

    @property
    def ignored_(self) -> list[Hashable]:
        """The columns that are not modelled. They come back with fresh values, or missing."""
        cells = self._sampler.plan.cells
        left_out = {*cells.schema.reasons, *cells.identifiers.labels}
        return [label for label in cells.schema.all_labels if label in left_out]

    def _arguments(self) -> io.Fields:
        if self._user_rules():
            raise TypeError(
                "A file holds no code, so the functions in `rules` cannot be saved. Call "
                "set_params(rules=()) before saving, and set_params(rules=...) after loading."
            )
        return super()._arguments()

    def _state(self) -> io.Fields:
        if isinstance(self.density_, PrivateDensity):
            return super()._state()
        return {field.name: getattr(self._sampler, field.name) for field in fields(self._sampler)}

    def _restore(self, state: io.Fields) -> None:
        if isinstance(density := checked_density(state["density"]), PrivateDensity):
            self._adopt(density, _learned=private_sampler(density))
            return
        io.check_type(plan := state["plan"], DrawingPlan, "plan")
        sampler = Sampler(plan, density, state.get("tilt"), state["view"])
        if "later" in state:
            names = "tilt", "dynamics", "fixed", "clock", "misplaced", "row_tilt", "history_tilt"
            parts = {name: state[name] for name in names}
            sampler = HistorySampler(plan, density, later=checked_density(state["later"]), **parts)
        sampler.check()
        self._adopt(density, _learned=sampler)


def _fit_rows(template: Density, found: Prepared, rng: np.random.Generator) -> Sampler:
    density = template.fit(found.table)
    plain = Sampler(found.plan, density).feasible(rng)

    def draw(n_rows: int) -> Floats:
        return plain.draw(n_rows, (), None, int(rng.integers(2**63)))

    with working(density.n_jobs, density.progress, "Synthesizer") as work:
        tilt = fit_tilt(found.plan.cells, found.block, found.weights, draw, work.workers)
    return replace(plain, tilt=tilt)
