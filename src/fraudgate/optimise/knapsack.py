"""The multiple-choice knapsack: one option from each group, at least cost, within capacities."""

import numpy as np

from fraudgate.optimise.ranking import last_argmin
from fraudgate.types import Floats, Ints

FIRST_SHORTLIST_PER_GROUP = 4


def choose_one_of_each(costs: list[Floats], uses: list[Floats], capacity: Floats) -> list[int]:
    """The position of the best option in each group. Each group's last option must use nothing.

    `uses` has a row for each option and a column for each capacity.
    """
    picks = [last_argmin(group) for group in costs]
    if np.all(sum(use[at] for use, at in zip(uses, picks, strict=True)) <= capacity):
        return picks
    bounded = np.isfinite(capacity)
    sizes = np.array([len(group) for group in costs])
    starts = sizes.cumsum() - sizes
    # Costs relative to each group's last option keep the solver's tolerances small.
    cost = np.concatenate([group - group[-1] for group in costs])
    chosen = _solve(cost, np.concatenate(uses)[:, bounded], capacity[bounded], starts, sizes)
    return [int(at) for at in chosen - starts]


def _solve(cost: Floats, use: Floats, capacity: Floats, starts: Ints, sizes: Ints) -> Ints:
    # scipy takes half a second to import, so import it only when a capacity binds.
    from scipy.optimize import Bounds, LinearConstraint, linprog, milp
    from scipy.sparse import csc_array

    group = np.repeat(np.arange(len(sizes)), sizes)
    membership = csc_array((np.ones(len(cost)), (group, np.arange(len(cost)))))

    # 1. Allowing fractions of options puts a price on each capacity, and a floor under the cost.
    relaxed = linprog(cost, use.T, capacity, membership, np.ones(len(sizes)), method="highs-ipm")
    prices = np.maximum(-relaxed.ineqlin.marginals, 0)
    priced = cost + use @ prices
    least = np.minimum.reduceat(priced, starts)
    floor, regret = least.sum() - prices @ capacity, priced - least[group]

    # 2. Any choice costs at least the floor plus its options' regrets (reduced costs). So solve
    # over the options of least regret, and add more while one left out could improve the result.
    by_regret = regret.argsort()
    length = FIRST_SHORTLIST_PER_GROUP * len(sizes)
    while True:
        shortlist = np.union1d(by_regret[:length], starts + sizes - 1)
        result = milp(
            cost[shortlist],
            constraints=[
                LinearConstraint(use[shortlist].T, ub=capacity),
                LinearConstraint(membership[:, shortlist], 1, 1),
            ],
            integrality=1,
            bounds=Bounds(0, 1),
            options={"mip_rel_gap": 0},
        )
        chosen: Ints = shortlist[result.x > 0.5]
        contenders = int(np.count_nonzero(regret < cost[chosen].sum() - floor))
        if contenders <= length:
            return chosen
        length = min(contenders, 4 * length)
