"""Draw the picture of a tensor train: `python docs/draw_train.py`."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

RANK, PATH = 3, [1, 2, 2, 0, 1]
COLUMNS = {"age": "41", "education": "16", "hours": "38", "wage": "912"}
PEAKS = [0.45, 0.6, 0.4, 0.55]  # of each step's Gaussian, across its column

figure, ax = plt.subplots(figsize=(9, 3.1), layout="constrained")
for m, (name, value) in enumerate(COLUMNS.items()):
    for i, j in itertools.product(range(RANK), repeat=2):
        ax.plot([m, m + 1], [i, j], color="0.82", linewidth=1, zorder=1)
    ax.plot([m, m + 1], PATH[m : m + 2], color="C0", linewidth=3, zorder=2)
    x = np.linspace(0.12, 0.88, 80)
    bell = 0.7 * np.exp(-(((x - PEAKS[m]) / 0.1) ** 2) / 2)
    ax.fill_between(m + x, -1.25, bell - 1.25, color="C0", alpha=0.35, linewidth=0)
    ax.plot(m + PEAKS[m] + 0.05, -1.25, "o", color="C3", markersize=5)
    ax.text(m + 0.5, -1.45, f"{name} = {value}", ha="center", va="top", fontsize=11)
for m, i in itertools.product(range(len(PATH)), range(RANK)):
    ax.scatter(m, i, s=170, color="C0" if i == PATH[m] else "white", edgecolor="0.3", zorder=3)
ax.text(-0.15, 1, "A row takes one path\nthrough hidden states", ha="right", va="center")
ax.text(-0.15, -1.1, "Each step draws one column\nfrom its own Gaussian", ha="right", va="center")
ax.set(xlim=(-1.35, 4.1), ylim=(-1.85, 2.3))
ax.axis("off")
figure.savefig(Path(__file__).parent / "images" / "tensor_train.png", dpi=100)
