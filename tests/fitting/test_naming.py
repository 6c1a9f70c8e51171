import random

from switchpoint.fitting.naming import design
from switchpoint.policy.features import encode, learn_columns


def test_the_design_encodes_each_task_as_production_does():
    chance = random.Random(0)
    kinds = {"mixed": [True, 1.0, "1", "a", 0.0, False, None], "size": [0.5, 2.0, float("nan"), ""]}
    tasks = [{name: chance.choice(values) for name, values in kinds.items()} for _ in range(80)]
    columns = learn_columns(tasks)
    assert design(columns, [*tasks, {}]).tolist() == [encode(columns, t) for t in [*tasks, {}]]
    assert design(columns, []).shape == (0, len(columns))
