"""A transformer that fills gaps from the joint density."""

import importlib
import sys
from typing import Any, Self, final

import numpy as np

from tfde_em.applications.base import PARAMETERS, Application
from tfde_em.estimators import arguments
from tfde_em.estimators.queries import impute_quantile
from tfde_em.tables.sources import open_table

_EFFORT = 0.3
_STRATEGIES = "mean", "median", "sample"


@final
class Imputer(Application):
    __doc__ = f"""Fill each gap given the rest of its row, in columns of any kind.

    Parameters
    ----------
    density : an unfitted density, optional
        By default a quick `AutoDensity`. The fitted copy is `density_`.
    strategy : "mean", "median" or "sample"
        A category gets its mode unless sampled.
    {PARAMETERS}
    """

    def __init__(
        self,
        density: Any = None,
        *,
        strategy: str = "mean",
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: Any = "auto",
    ) -> None:
        self.density, self.strategy = density, strategy
        self.random_state, self.n_jobs, self.progress = random_state, n_jobs, progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the density of `X`, gaps and all. `y` is ignored."""
        arguments.one_of("strategy", self.strategy, *_STRATEGIES)
        self._adopt(self._template(self.density, _EFFORT).fit(X, sample_weight=sample_weight))
        return self

    def transform(self, X: Any) -> Any:
        """A filled copy of `X`: the same kind of table, unless `set_output` asks for another."""
        return self._output(self.density_.impute(self._read(X), self.strategy, None))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).transform(X)

    def draws(self, X: Any, n: int = 5, random_state: Any = None) -> list[Any]:
        """Multiple imputation: `n` copies of `X`, each with its own joint draw of the gaps."""
        reader, n = self._read(X), arguments.whole_number("n", n)
        rng = None if random_state is None else arguments.generator(random_state)
        return [self._output(self.density_.impute(reader, "sample", rng)) for _ in range(n)]

    def intervals(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        """Two copies of `X`, with the lower and the upper end of a central interval in each gap.

        An observed cell is its own interval. A categorical gap gets its mode in both.
        """
        tail = (1 - arguments.number("coverage", coverage, below=1)) / 2
        reader = self._read(X)
        low, high = (
            impute_quantile(self.density_.model_, self._runner(), reader, level)
            for level in (tail, 1 - tail)
        )
        return self._output(low), self._output(high)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns' names, or "x0", "x1", ... if they are not strings."""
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
        """Return "pandas" or "polars" frames whatever comes in; "default" returns what came in."""
        if transform is not None:
            arguments.one_of("transform", transform, "default", "pandas", "polars")
            self._sklearn_output_config = {"transform": transform}
        return self

    def _output(self, table: Any) -> Any:
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform")
        if wanted is None:
            wanted = (
                sys.modules["sklearn"].get_config()["transform_output"]
                if "sklearn" in sys.modules
                else "default"
            )
        source, names = open_table(table), self.get_feature_names_out().tolist()
        fitted = self.density_.model_.schema.names
        if fitted is not None and source.names not in (None, fitted):
            # Later steps of a pipeline read columns by position.
            order = list(fitted)
            table = table.loc[:, order] if source.backend == "pandas" else table.select(order)
        elif fitted is None and source.names is not None:
            import narwhals as nw

            # Names that the fit never saw give way to those of `get_feature_names_out`.
            renaming = dict(zip(source.names, names, strict=True))
            table = nw.from_native(table).rename(renaming).to_native()
        if wanted == "default":
            return table
        library = importlib.import_module(wanted)
        if source.names is None:
            return library.DataFrame(
                {name: _typed(cells) for name, cells in zip(names, table.T, strict=True)}
            )
        if source.backend == "pandas":
            table = table.set_axis(names, axis=1)
            return table if wanted == "pandas" else library.from_pandas(table)
        return table.to_pandas() if wanted == "pandas" else library.DataFrame(table)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "output": getattr(self, "_sklearn_output_config", {}).get("transform")
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.set_output(transform=state["output"])

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags


def _typed(cells: np.ndarray) -> Any:
    """A column of an object array as a list, from which a frame infers the column's own type."""
    return cells.tolist() if cells.dtype == object else cells
