"""A transformer that fills gaps from the joint density."""

import importlib
import sys
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, final

import numpy as np
from numpy.typing import ArrayLike

from tfde_em import arguments, io
from tfde_em.applications.base import PARAMETERS, SUBJECTS, Application, checked_density
from tfde_em.applications.imputation.consistency import Consistency
from tfde_em.applications.imputation.mean_stack import MeanStack, check_stack_suits
from tfde_em.applications.imputation.panel import Arranged, Fills, Panel, prepare_panel
from tfde_em.applications.imputation.replicates import Observed, bootstrap
from tfde_em.applications.imputation.rules import (
    checked_relations,
    learn_relations,
    warn_of_inapplicable,
)
from tfde_em.applications.imputation.search import search_means
from tfde_em.arrays import Floats
from tfde_em.data.bounds import raw_bounds
from tfde_em.data.histories import time_label
from tfde_em.data.subjects import SubjectArgument
from tfde_em.data.weights import as_shares
from tfde_em.estimators.density import Density, prepare_for, settings_for
from tfde_em.estimators.persistence import not_fitted
from tfde_em.estimators.queries import (
    STRATEGIES,
    Fill,
    Queries,
    TableDistribution,
    fill_rows,
    filler,
    quantile_filler,
)
from tfde_em.fitted.runner import QueryRunner, chunk_generator
from tfde_em.limits import check_result
from tfde_em.progress import working
from tfde_em.relations.deduction import Relations
from tfde_em.tables import Reader, Schema, read_weights
from tfde_em.tables.sources import RowSource, open_table
from tfde_em.tables.subjects import number_subjects, read_key

if TYPE_CHECKING:
    from sklearn.utils import Tags

_EFFORT = 0.3  # the density only draws, and each copy refits it; the means have their own models


class _Learned(NamedTuple):
    density: Queries  # of the table's columns, and then of any guides
    panel: Panel | None
    stack: MeanStack | None  # None if the means are the density's own
    observed: Observed | None  # None for a file of version 1, whose draws leave out the fit's error
    relations: Relations


@final
@dataclass(eq=False, repr=False)
class Imputer(Application):
    __doc__ = f"""Fill in missing values from the rest of their row, and the same person's others.

    The filled cells keep the table's sums, lookups and other relations, which `rules_` lists.

    Parameters
    ----------
    density : an unfitted density, optional
        By default a quick `AutoDensity`. The fitted copy is `density_`.
    strategy : "mean", "median" or "sample"
        What `transform` fills in. A category gets its most likely level, unless it is sampled.
    inapplicable : "warn", "fill" or "leave"
        What to do with a cell that seems not to apply, such as a man's pregnancies, which are
        missing for every man. "warn" fills it, and says so at the fit.
    {SUBJECTS}
    {PARAMETERS}

    Examples
    --------
    >>> import numpy as np
    >>> from tfde_em import Imputer
    >>> X = np.column_stack([np.arange(100.0), 2 * np.arange(100.0)])
    >>> X[40, 1] = np.nan
    >>> round(Imputer(random_state=0).fit_transform(X)[40, 1], -1).item()
    80.0
    """

    density: Density | None = None
    _: KW_ONLY
    strategy: str = "mean"
    inapplicable: str = "warn"
    subject: SubjectArgument = "auto"
    time: Hashable = "auto"

    if TYPE_CHECKING:  # set by a fit, and no argument
        _consistency: Consistency = field(init=False)

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the density of a table, which may have missing values.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If an argument is bad, or the table is empty or holds infinity.
        TypeError
            If `density` is not a density.
        """
        arguments.one_of("strategy", self.strategy, *STRATEGIES)
        arguments.one_of("inapplicable", self.inapplicable, "warn", "fill", "leave")
        template = self._template(self.density, _EFFORT)
        start, order = getattr(template, "init", None), getattr(template, "order", None)
        rigid = isinstance(start, Density) or arguments.is_sequence(order)  # no room for guides
        if not (rigid and arguments.is_word(self.subject, "auto")):
            template = self._with_subject(template, self.subject)
        table = prepare_for(template, X, sample_weight, type(self).__name__)
        if rigid and table.schema.subject:
            raise ValueError(
                "With a subject, density sees further columns. So it cannot start from a fitted "
                "model, or list its columns' order."
            )
        schema, bounds = table.schema, raw_bounds(table.schema, template.bounds or {})
        relations = learn_relations(table)
        if self.inapplicable == "warn":
            warn_of_inapplicable(relations)
        found = prepare_panel(table, self.time, template.encoding == "plain", bounds)
        if found:
            panel, rows, table = found
        density, stack = template.fit(table), None
        if self.density is None and self.strategy == "mean":
            with working(density.n_jobs, density.progress, type(self).__name__) as work:
                settings = settings_for(table.encoder, work)
                stack = search_means(table, settings, arguments.generator(density.random_state))
        own = None
        if found:
            model, rng = density.model_, arguments.generator(density.random_state)
            means = partial(stack.fill_gaps, model.encoder) if stack else model.joint.fill_gaps
            own = panel.calibrated(rows, model, means, rng)
        self._learn(schema, _Learned(density, own, stack, Observed.of(table), relations))
        return self

    def _learn(self, schema: Schema, learned: _Learned) -> None:
        """With a panel, the density also holds guides, and `density_` is its marginal."""
        shown = density = learned.density
        if learned.panel is not None:
            model = replace(density.marginal(list(range(schema.n_columns))).model_, schema=schema)
            shown = TableDistribution(model, density.n_jobs, density.progress)
        consistency = Consistency(learned.relations, shown.model_.joint)
        self._adopt(shown, _learned=learned, _consistency=consistency)

    def transform(self, X: Any) -> Any:
        """Fill in the missing values as `strategy` says.

        Parameters
        ----------
        X : array or frame of shape (rows, columns), or one row as a dict or a Series

        Returns
        -------
        table like `X`, unless `set_output` asks for another kind
            A copy, with its columns in the order of the fit. Observed cells and ignored columns
            are unchanged.
        """
        density, _, stack, *_ = self._parts
        model = density.model_
        if stack is None or self.strategy != "mean":
            fill, runner = filler(model, self.strategy, None), self._runner(model.joint.latent)
        else:
            runner = self._runner(*(predictor.model for predictor in stack.predictors))

            def fill(raw: Floats, _: slice, /) -> Floats:
                return stack.fill_gaps(model.encoder, raw)

        return self._filled(X, runner, {self.strategy: fill})[0]

    def _filled(self, X: Any, runner: QueryRunner, fills: dict[str | float, Fill]) -> list[Any]:
        """A table for each of `fills`, whose key is a strategy, or the level of a quantile."""
        model, panel, tables = self._parts.density.model_, self._parts.panel, []
        seed = model.next_seed(None) if "sample" in fills else None
        if panel is None:

            def answer(kind: str | float, raw: Floats, rows: slice, /) -> Floats:
                known = self._consistency.deduced(raw)
                found = fills[kind](model.encoder.screen(known).given, rows)
                rng = None if seed is None else chunk_generator(seed, rows)
                return self._finished(raw, known, found, kind, rng)

            with self._given(X, filling=True) as screened:
                read = partial(fill_rows, runner, screened.n_rows, screened.unscreened)
                return [self._output(screened.filled(read(partial(answer, k)))) for k in fills]
        reader, raw, rows = self._arranged(X, panel)
        rng = None if seed is None else np.random.default_rng(seed)
        for kind, fill in fills.items():
            complete = partial(_fill_block, runner, fill)
            if rng is None:
                level = 0.5 if kind == "median" else None if isinstance(kind, str) else kind
                found = panel.fill(rows, model.encoder, complete, level)
            else:
                found = panel.draw(rows, model.encoder, complete, rng)
            tables.append(self._output(reader.filled(self._finished(raw, rows, found, kind, rng))))
        return tables

    def _finished(
        self,
        raw: Floats,
        known: Floats | Arranged,
        found: Floats,
        kind: str | float,
        rng: np.random.Generator | None,
    ) -> Floats:
        """The cells `found` for the gaps of `raw`, as the relations allow. `known` lacks fewer."""
        consistency, panel = self._consistency, self._parts.panel
        if not consistency.relations.all:
            return found
        block = known.restored(known.raw) if isinstance(known, Arranged) else known
        if not isinstance(kind, str):
            found = consistency.limited(block, found)
        else:
            if panel and isinstance(known, Arranged):
                block = panel.with_fixed(known, found, partial(consistency.settled, rng=rng))
            found = consistency.settled(block, found, rng)
        if self.inapplicable == "leave":
            found[np.isnan(raw) & consistency.inapplicable(found)] = np.nan
        return found

    def _arranged(self, X: Any, panel: Panel) -> tuple[Reader, Floats, Arranged]:
        """The table's block, and its rows with all that is copied or deduced.

        A level that the fit never saw gets a new code, so that it too can be copied.
        """
        with self._given(X, filling=True) as screened:
            raw = screened.unscreened(slice(None))
        schema, reader = self.density_.model_.schema, self._read(X)
        columns = list(schema.columns)
        for j in screened.unseen:
            if (labels := reader.labels(slice(None), j)) is not None:
                levels = *columns[j].levels, *dict.fromkeys(labels[raw[:, j] < 0])
                columns[j] = columns[j]._replace(levels=levels)
        reader = replace(schema, columns=tuple(columns)).read(X, type(self).__name__)
        subjects = number_subjects(read_key(X, schema, schema.subject))
        raw, deduced = reader.numbers(slice(None)), self._consistency.deduced
        rows = Arranged.of(deduced(raw), subjects, panel.clock)
        known = panel.deduced(rows, rows.raw, self.density_.model_.encoder)
        return reader, raw, rows._replace(raw=deduced(known))

    def fit_transform(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Any:
        """`fit`, and then `transform` the same table.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), optional

        Returns
        -------
        table like `X`
        """
        return self.fit(X, y, sample_weight).transform(X)

    def draws(
        self,
        X: Any,
        n: int = 5,
        random_state: arguments.Seed = None,
        sample_weight: ArrayLike | None = None,
    ) -> list[Any]:
        """Multiple imputation: filled copies that differ as much as the values are uncertain.

        Each copy comes from its own bootstrap replicate of the density, refitted on `X`. Run your
        analysis on every copy, and combine the results with `pool_estimates`.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
            Usually the table of the fit, with every column that the analysis will use.
        n : int
            The number of copies.
        random_state : int, generator or None
            By default the imputer's own sequence of draws goes on.
        sample_weight : array of shape (rows,), optional
            Survey weights, if your analysis will use them.

        Returns
        -------
        list of `n` tables like `X`

        Raises
        ------
        ValueError
            If `n` is not a positive whole number, or the columns are not those of the fit.

        Examples
        --------
        >>> import numpy as np
        >>> from tfde_em import Imputer
        >>> x = np.linspace(0, 10, 100)
        >>> imputer = Imputer(random_state=0).fit(np.column_stack([x, 2 * x + np.sin(9 * x)]))
        >>> copies = imputer.draws([[5.0, np.nan]], n=3)
        >>> len({copy[0, 1] for copy in copies})
        3
        """
        n = arguments.whole_number("n", n)
        density, panel, _, observed, _ = self._parts
        model = density.model_
        if panel is None:
            with self._given(X, filling=True) as screened:
                own = screened.unscreened(slice(None))
            reader: Reader = screened
            known: Floats | Arranged = (deduced := self._consistency.deduced(own))
            raw = model.encoder.screen(deduced).given
            order = subjects = np.arange(len(raw))
        else:
            reader, own, rows = self._arranged(X, panel)
            known, order, subjects = rows, rows.order, rows.histories.subjects
            raw = panel.widened(rows, rows.raw, model.encoder)
        rng = None if random_state is None else arguments.generator(random_state)
        weights = None if sample_weight is None else read_weights(sample_weight, len(raw))
        shares = np.ones(len(raw)) if weights is None else as_shares(weights)[order]
        check_result(n * len(raw), raw.shape[1])
        prior = getattr(density, "prior", "auto")
        strength = 1.0 if arguments.is_word(prior, "auto") else float(prior)
        seeds, complete = [model.next_seed(rng) for _ in range(n)], not np.isnan(raw).any()
        with working(density.n_jobs, density.progress, type(self).__name__, "copies", n) as work:

            def draw(seed: int) -> Any:
                chance = np.random.default_rng(seed)
                fill: Fills = partial(model.joint.draw_gaps, rng=chance)
                if complete:
                    fill = np.copy
                elif observed is not None:
                    table = raw, shares, subjects, len(self.density_.columns_)
                    fill = bootstrap(model.joint, observed, strength, *table, chance)
                drawn = panel.draw(rows, model.encoder, fill, chance) if panel else fill(raw)
                work.advance()
                return self._finished(own, known, drawn, "sample", chance)

            return [self._output(reader.filled(each)) for each in work.workers.map(draw, seeds)]

    def intervals(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """The ends of a central interval for each missing value.

        Parameters
        ----------
        X : array or frame of shape (rows, columns)
        coverage : float

        Returns
        -------
        low, high : tables like `X`
            An observed cell is its own interval. A missing category gets its most likely level in
            both.

        Raises
        ------
        ValueError
            If `coverage` is not between 0 and 1, or the columns are not those of the fit.
        """
        tail = (1 - arguments.number("coverage", coverage, below=1)) / 2
        model = self._parts.density.model_
        fills: dict[str | float, Fill] = {q: quantile_filler(model, q) for q in (tail, 1 - tail)}
        found = self._filled(X, self._runner(model.joint.latent), fills)
        return found[0], found[-1]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array of str, optional
            Names for the columns of an array. For a frame they must be those of the fit.

        Returns
        -------
        array of shape (columns,)
            "x0", "x1", ... if the fit's names are not strings.

        Raises
        ------
        ValueError
            If `input_features` do not match the fit.
        """
        known, count = getattr(self, "feature_names_in_", None), self.n_features_in_
        if input_features is None:
            return (
                np.array([f"x{j}" for j in range(count)], dtype=object) if known is None else known
            )
        names = np.asarray(input_features, dtype=object)
        if known is not None and not np.array_equal(known, names):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != count:
            raise ValueError(
                f"input_features should have length equal to the {count} columns, not {len(names)}."
            )
        return names

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the kind of table that comes back, as in scikit-learn.

        Parameters
        ----------
        transform : "default", "pandas", "polars" or None
            "default" returns the kind that came in, and None changes nothing. A dict or a Series
            always comes back as itself.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the kind is unknown.
        """
        if transform is not None:
            arguments.one_of("transform", transform, "default", "pandas", "polars")
            self._sklearn_output_config = {"transform": transform}
        return self

    @property
    def rules_(self) -> list[str]:
        """The relations that all training rows keep, and so the filled ones too, in words."""
        return self._parts.relations.rules

    @property
    def subject_(self) -> SubjectArgument:
        """The column that tells subjects apart, a list of several, or None."""
        return self.density_.model_.schema.subject_label

    @property
    def time_(self) -> Hashable:
        """The column that orders each subject's rows, or None if the table's order does."""
        panel = self._parts.panel
        return time_label(self.density_.model_.schema, panel.clock if panel else None)

    @property
    def _parts(self) -> _Learned:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        learned: _Learned = vars(self)["_learned"]
        return learned

    def _output(self, table: Any) -> Any:
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform")
        if wanted is None:
            wanted = (
                sys.modules["sklearn"].get_config()["transform_output"]
                if "sklearn" in sys.modules
                else "default"
            )
        source, names = open_table(table), self.get_feature_names_out().tolist()
        if isinstance(source, RowSource):
            return table
        schema = self.density_.model_.schema
        table = table if source.names is None else source.table
        if schema.names is not None and source.names not in (None, schema.all_labels):
            # Later steps of a pipeline read columns by position. Ignored ones may be lacking.
            held = set(source.names)
            order = [label for label in schema.all_labels if label in held]
            names = [
                name for name, label in zip(names, schema.all_labels, strict=True) if label in held
            ]
            table = table.loc[:, order] if source.backend == "pandas" else table.select(order)
        elif schema.names is None and source.names is not None:
            # Names that the fit never saw give way to those of `get_feature_names_out`.
            table = _renamed(table, source.backend, names)
        if wanted == "default":
            return table if source.names is None else source.restore(table)
        library = importlib.import_module(wanted)
        if source.names is None:
            return library.DataFrame(
                {name: _typed(cells) for name, cells in zip(names, table.T, strict=True)}
            )
        if source.backend == "pandas":
            table = table.set_axis(names, axis=1)
            return table if wanted == "pandas" else library.from_pandas(table)
        return table.to_pandas() if wanted == "pandas" else library.DataFrame(table)

    def _state(self) -> io.Fields:
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        schema = self.density_.model_.schema if self._parts.panel else None
        return self._parts._asdict() | {"output": output, "schema": schema}

    def _restore(self, state: io.Fields) -> None:
        density, observed = checked_density(state["density"]), state["observed"]
        io.check_type(observed, Observed | None, "observed")
        if observed is not None:
            width = density.model_.schema.n_columns
            counts = io.checked_floats(observed.counts, "the observed counts", width)
            io.require(0 < observed.n_rows < np.inf and counts.min() >= 0, "a count is not valid")
        io.check_type(stack := state["stack"], MeanStack | None, "stack")
        if stack is not None:
            check_stack_suits(stack, density.model_.encoder)
        io.check_type(panel := state.get("panel"), Panel | None, "panel")
        io.check_type(
            schema := state["schema"] if panel else density.model_.schema, Schema, "schema"
        )
        if panel is not None:
            panel.check_suits(schema.levels, density.model_.schema.levels)
        self.set_output(transform=state["output"])
        relations = checked_relations(state.get("relations"), schema, density.model_.encoder)
        self._learn(schema, _Learned(density, panel, stack, observed, relations))

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags


def _fill_block(runner: QueryRunner, fill: Fill, block: Floats) -> Floats:
    return fill_rows(runner, len(block), block.copy().__getitem__, fill)


def _renamed(frame: Any, backend: str, names: list[str]) -> Any:
    if backend == "polars":
        return frame.rename(dict(zip(frame.columns, names, strict=True)))
    return frame.set_axis(names, axis=1) if backend == "pandas" else frame.rename_columns(names)


def _typed(cells: np.ndarray) -> Any:
    """A column of an object array as a list, from which a frame infers the column's own type."""
    return cells.tolist() if cells.dtype == object else cells
