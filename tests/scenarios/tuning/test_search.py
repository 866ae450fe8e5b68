import random
from itertools import product

import pytest

from hlosim.scenarios.tuning.search import search


def judged(sizes, cost, budget):
    seen = []

    def rank(choices):
        seen.extend(choices)
        return [(cost(choice),) for choice in choices]

    search(sizes, (0,) * len(sizes), rank, budget)
    return seen


@pytest.mark.parametrize("seed", range(20))
def test_it_spends_its_budget_and_repeats_nothing(seed):
    generator = random.Random(seed)
    sizes = [generator.randint(1, 4) for _ in range(generator.randint(1, 4))]
    costs = {choice: generator.randint(0, 5) for choice in product(*map(range, sizes))}
    budget = generator.randint(0, len(costs) + 2)
    seen = judged(sizes, costs.get, budget)
    assert len(seen) == len(set(seen)) == min(budget, len(costs))


@pytest.mark.parametrize("seed", range(5))
def test_independent_keys_take_one_round(seed):
    generator = random.Random(seed)
    costs = [[generator.random() for _ in range(5)] for _ in range(8)]
    # Of 5^8 points: the start, 4 other values for each of 8 keys, and the best of each together.
    seen = judged([5] * 8, lambda choice: sum(map(list.__getitem__, costs, choice)), 1 + 32 + 1)
    assert tuple(row.index(min(row)) for row in costs) in seen


def test_it_crosses_a_loss_to_a_gain_that_takes_two_changes():
    costs = {(0, 0): 5, (1, 0): 6, (0, 1): 7, (1, 1): 1}
    seen = judged([2] * 10, lambda choice: costs[choice[:2]], 25)  # eight keys do nothing
    assert any(choice[:2] == (1, 1) for choice in seen)
