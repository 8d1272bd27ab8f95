"""Hide a fifth of the penguins' cells, fill them again, and estimate a slope in spite of them."""

import numpy as np
from palmerpenguins import load_penguins
from scipy.stats import linregress

from tfde_em import Imputer, pool_estimates

truth = load_penguins().dropna()
gappy = truth.mask(np.random.default_rng(0).random(truth.shape) < 0.2)
imputer = Imputer(random_state=0).fit(gappy)
filled, (low, high) = imputer.transform(gappy), imputer.intervals(gappy, 0.9)

for column in ("bill_length_mm", "flipper_length_mm", "body_mass_g"):
    hidden = truth[column][gappy[column].isna()]
    error, baseline = (hidden - filled[column]).abs(), (hidden - gappy[column].mean()).abs()
    covered = truth[column].between(low[column], high[column])[hidden.index].mean()
    print(
        f"{column}: mean error {error.mean():.1f}, against {baseline.mean():.1f} for the "
        f"column's mean; 90% intervals cover {covered:.0%}"
    )
right = (filled["species"] == truth["species"])[gappy["species"].isna()].mean()
print(f"species: {right:.0%} right")


def regress(table):
    return linregress(table["flipper_length_mm"], table["body_mass_g"])


fits = [regress(copy) for copy in imputer.draws(gappy, n=20)]
slopes, variances = [fit.slope for fit in fits], [fit.stderr**2 for fit in fits]
pooled = pool_estimates(slopes, variances, degrees_of_freedom=len(gappy) - 2)
print(
    f"grams for each mm of flipper: {pooled.estimate:.1f}, 95% interval {pooled.interval[0]:.1f} "
    f"to {pooled.interval[1]:.1f}; {regress(truth).slope:.1f} with no cell hidden"
)
