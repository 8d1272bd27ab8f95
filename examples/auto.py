"""See what AutoDensity chooses for a table of diamonds, and what more effort buys."""

import time

from plotnine.data import diamonds

from tfde_em import AutoDensity

rows = diamonds.sample(8000, random_state=0)
train, test = rows[:6000], rows[6000:]
AutoDensity(0.01).fit(train[:200])  # loads the kernels before timing

for effort in (0.1, 1.0):
    began = time.perf_counter()
    model = AutoDensity(effort, random_state=0).fit(train)
    seconds = time.perf_counter() - began
    print(f"effort={effort}: {seconds:.1f} s, held-out log-likelihood {model.score(test):.2f}")

print(model)
prices = model.condition({"carat": 1.0, "cut": "Ideal"}).marginal(["price", "color"]).sample(2000)
print("\nMedian price of an ideal one-carat stone, by colour:")
print(prices.groupby("color", observed=True)["price"].median().to_string())
