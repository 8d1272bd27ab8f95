"""scikit-learn's estimator protocol, without importing it."""

import copy
import inspect
import os
import sys
from typing import Any, Self

from tfde_em import io


class NotFittedError(ValueError, AttributeError):
    """Raised while scikit-learn is not loaded. Once it is, its own error is raised instead."""


def not_fitted(estimator: object) -> Exception:
    error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
    return error(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


class Persistent(io.Saveable):
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, for `tfde_em.load`. An earlier one is replaced whole or not at all."""
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        io.save(self, path)


class Estimator(Persistent):
    """Constructors only store their arguments; `fit` checks them."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments; with `deep`, also those of any estimator among them."""
        params = {name: getattr(self, name) for name in self._defaults()}
        for name, value in list(params.items()) if deep else ():
            if isinstance(value, Estimator):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def _arguments(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def set_params(self, **params: Any) -> Self:
        """Change arguments, as `rank=8` or `density__rank=8`."""
        known = self._defaults()
        for key, value in sorted(params.items(), key=lambda item: "__" in item[0]):
            name, _, inner = key.partition("__")
            if name not in known or (inner and not isinstance(getattr(self, name), Estimator)):
                raise ValueError(
                    f"Invalid parameter {key!r} for {self!r}. It takes {', '.join(known)}."
                )
            if inner:
                getattr(self, name).set_params(**{inner: value})
            else:
                setattr(self, name, value)
        return self

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy. A fitted model given as `init` stays fitted, and is only ever read."""

        def clone(name: str, value: Any) -> Any:
            if isinstance(value, Estimator) and name != "init":
                return value.__sklearn_clone__()
            return copy.deepcopy(value)

        twin = type(self)(
            **{name: clone(name, value) for name, value in self.get_params(False).items()}
        )
        if config := getattr(self, "_sklearn_output_config", None):
            twin._sklearn_output_config = dict(config)  # type: ignore[attr-defined]
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            input_tags=InputTags(allow_nan=True),
        )

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params(False).items()
            if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"
