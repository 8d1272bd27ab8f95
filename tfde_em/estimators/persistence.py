"""Saving and restoring, for estimators, marginals and conditionals alike."""

import os
import sys
from typing import Self

from tfde_em import io


class NotFittedError(ValueError, AttributeError):
    """Raised while scikit-learn is not loaded. Once it is, its own error is raised instead."""


def not_fitted(estimator: object) -> Exception:
    error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
    return error(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


class Persistent:
    """An `io.Saveable`: a file holds its class's name, its arguments and its state."""

    def _arguments(self) -> io.Fields:
        raise NotImplementedError

    @classmethod
    def _from_arguments(cls, arguments: io.Fields) -> Self:
        return cls(**arguments)

    def _state(self) -> io.Fields:
        """What a fit learned. The keys become part of the file format."""
        raise NotImplementedError

    def _restore(self, state: io.Fields) -> None:
        """Take up a state from a file. Each value is sound; raise ValueError if they disagree."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        raise NotImplementedError

    def __to_file__(self) -> tuple[io.Fields, io.Fields | None]:
        return self._arguments(), self._state() if self.__sklearn_is_fitted__() else None

    @classmethod
    def __from_file__(cls, arguments: io.Fields, state: io.Fields | None) -> Self:
        model: Self = cls._from_arguments(arguments)
        if state is not None:
            model._restore(state)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, for `tfde_em.load`.

        Parameters
        ----------
        path : str or path
            An earlier file there is replaced whole or not at all.

        Raises
        ------
        OSError
            If the file cannot be written.
        TypeError
            If an argument or a label is not plain data.
        """
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        io.save(self, path)
