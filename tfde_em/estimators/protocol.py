"""scikit-learn's estimator protocol, without importing it."""

import copy
import inspect
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from sklearn.utils import Tags
    from sklearn.utils.metadata_routing import MetadataRequest

Request = bool | str | None

_ROUTED_METHODS = ("fit", "score")
_UNCHANGED = "$UNCHANGED$"  # sklearn.utils.metadata_routing.UNCHANGED


class Estimator:
    """Constructors only store their arguments; `fit` checks them."""

    _sklearn_output_config: dict[str, str]
    _requests: dict[tuple[str, str], Request]  # by method and parameter

    @classmethod
    def _defaults(cls) -> dict[str, object]:
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        return {parameter.name: parameter.default for parameter in parameters}

    @classmethod
    def _unknown_argument(cls, name: str) -> str:
        return (
            f"Invalid parameter {name!r} for {cls.__name__}. It takes {', '.join(cls._defaults())}."
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments.

        Parameters
        ----------
        deep : bool
            Whether to add those of any estimator among them, as `density__rank`.

        Returns
        -------
        dict
            The values by name.
        """
        params = {name: getattr(self, name) for name in self._defaults()}
        for name, value in list(params.items()) if deep else ():
            if isinstance(value, Estimator):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def _arguments(self) -> dict[str, object]:
        return self.get_params(deep=False)

    def set_params(self, **params: object) -> Self:
        """Change arguments.

        Parameters
        ----------
        **params
            Such as `rank=8`, or `density__rank=8` for an estimator among the arguments.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there is no such argument.
        """
        known = self._defaults()
        for key, value in sorted(params.items(), key=lambda item: "__" in item[0]):
            name, _, inner = key.partition("__")
            if name not in known or (inner and not isinstance(getattr(self, name), Estimator)):
                raise ValueError(self._unknown_argument(key))
            if inner:
                getattr(self, name).set_params(**{inner: value})
            else:
                setattr(self, name, value)
        return self

    def _metadata(self, method: str) -> list[str]:
        """A method's parameters, other than the table and the labels."""
        if not hasattr(self, method):
            return []
        names = inspect.signature(getattr(self, method)).parameters
        return [name for name in names if name not in ("X", "y")]

    def _request(self, method: str, requests: dict[str, Request]) -> Self:
        for name, request in requests.items():
            if name not in (known := self._metadata(method)):
                owner = f"{type(self).__name__}.{method}"
                raise TypeError(f"{owner} cannot request {name!r}. Its metadata is {known}.")
            if not isinstance(request, Request):
                raise ValueError(f"{name} must be True, False, None or a name, not {request!r}.")
        changes = {(method, name): new for name, new in requests.items() if new != _UNCHANGED}
        self._requests = getattr(self, "_requests", {}) | changes
        return self

    def set_fit_request(self, **requests: Request) -> Self:
        """Say what scikit-learn's metadata routing should pass to `fit`.

        Parameters
        ----------
        **requests : bool, str or None
            By parameter, such as `sample_weight`: True to pass it, False not to, None to refuse
            it, or the name under which the caller gives it. scikit-learn's `UNCHANGED` keeps it.

        Returns
        -------
        self

        Raises
        ------
        TypeError
            If `fit` has no such parameter.
        """
        return self._request("fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """Say what scikit-learn's metadata routing should pass to `score`.

        Parameters
        ----------
        **requests : bool, str or None
            As for `set_fit_request`.

        Returns
        -------
        self
        """
        return self._request("score", requests)

    def get_metadata_routing(self) -> "MetadataRequest":
        """The requests of `fit` and `score`, for scikit-learn, which this imports.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(type(self).__name__)
        requests = getattr(self, "_requests", {})
        for method in _ROUTED_METHODS:
            for name in self._metadata(method):
                getattr(routing, method).add_request(param=name, alias=requests.get((method, name)))
        return routing

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy. A fitted model given as `init` stays fitted, and is only ever read."""

        def clone(name: str, value: object) -> object:
            if isinstance(value, Estimator) and name != "init":
                return value.__sklearn_clone__()
            return copy.deepcopy(value)

        params = self.get_params(deep=False)
        twin = type(self)(**{name: clone(name, value) for name, value in params.items()})
        for name in vars(self).keys() & {"_sklearn_output_config", "_requests"}:
            setattr(twin, name, dict(getattr(self, name)))
        return twin

    def __sklearn_tags__(self) -> "Tags":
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
