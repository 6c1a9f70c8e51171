import pytest

from switchpoint.policy.features import MAX_LEVELS, encode, learn_columns, linear

TASKS = [
    {"size": float(i), "hard": i < 3, "topic": "sql" if i < 6 else "web", "constant": 1.0}
    for i in range(10)
]


def test_numbers_flags_and_categories_become_columns():
    columns = learn_columns(TASKS)
    assert [column.name for column in columns] == ["hard", "size", "topic=web"]
    assert encode(columns, {"size": 7, "hard": True, "topic": "web", "new": 1}) == [1, 7, 1]


@pytest.mark.parametrize("absent", [None, "", float("nan")])
def test_a_missing_value_takes_the_training_mean(absent):
    features = dict.fromkeys(TASKS[0], absent)
    assert encode(learn_columns(TASKS), features) == [0.3, 4.5, 0.4]


def test_production_text_is_read_and_an_unseen_level_is_the_baseline():
    columns = learn_columns(TASKS)
    assert encode(columns, {"hard": "False", "size": "2.5", "topic": "art"}) == [0, 2.5, 0]
    assert encode(columns, {"hard": "maybe", "size": "inf", "topic": 3.0}) == [0.3, 4.5, 0]


def test_frequent_absence_gets_its_own_column():
    columns = learn_columns([{"size": 1.0}, {"size": 2.0}, {"size": 6.0}, {}, {}, {}])
    assert encode(columns, {}) == [3, 1]
    assert encode(columns, {"size": 1}) == [1, 0]


def test_a_category_of_identifiers_does_not_flood_the_model():
    assert learn_columns([{"id": f"t{i}"} for i in range(100)]) == []
    assert len(learn_columns([{"id": f"t{i % 200}"} for i in range(1000)])) == MAX_LEVELS - 1


def test_a_feature_may_be_called_intercept():
    columns = learn_columns([{"intercept": 0.0}, {"intercept": 1.0}])
    assert linear({"intercept": 1, "x_intercept": 2}, columns, {"intercept": 3}) == 7
