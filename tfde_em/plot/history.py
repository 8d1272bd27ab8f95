"""The course of a fit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tfde_em.estimators.density import Density
from tfde_em.plot import style
from tfde_em.plot.scene import density_of


def learning_curve(model: object, *, ax: Axes | None = None) -> Axes:
    """Draw the mean log-likelihood of each pass, on the training and the held-out rows.

    Parameters
    ----------
    model : a fitted density
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Raises
    ------
    TypeError
        If the model is a marginal or a conditional.
    """
    fitted = density_of(model)
    if not isinstance(fitted, Density):
        raise TypeError("A marginal or a conditional has no history. Pass the fitted model.")
    train, validation = fitted.history_
    ax = style.axes(ax)
    entries: style.Entries = []
    for scores, name, colour in (
        (train, "training", style.MODEL),
        (validation, "validation", style.ACCENT),
    ):
        if len(scores):
            passes = np.arange(len(scores)) + 1
            marker = "." if len(scores) <= 50 else ""
            entries.append((ax.plot(passes, scores, color=colour, marker=marker)[0], name))
    if len(validation):
        best = int(np.argmax(validation)) + 1
        line = ax.axvline(best, color=style.NEUTRAL, linestyle=":", linewidth=1)
        entries.append((line, f"best validation: pass {best}"))
    ax.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.set(xlabel="pass", ylabel="mean log-likelihood")
    style.legend(ax, entries)
    return ax
