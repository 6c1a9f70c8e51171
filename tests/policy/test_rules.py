import json

import pytest

from switchpoint.policy.rules import PolicyRoute
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.policy import Mix, Policy, Score, Scored, Tacit, load_policy
from switchpoint.schemas.task import Task


def decisions(rule, signals, task_id="t"):
    decide = PolicyRoute(Policy(name="p", family="f", rule=rule)).start(Task(id=task_id, prompt=""))
    return [decide(checkpoint, seen) for checkpoint, seen in enumerate([{}, *signals])]


def test_tacit_fires_where_q_reaches_alpha():
    # π = 1/2 and the median threshold is a risk of 1, so q = 1/4 there.
    fixed = {
        "w": {"repeat": 0.5, "cycle": 0.5},
        "gamma": {"intercept": 0},
        "beta": {"intercept": 0},
    }
    signals = [{"repeat": 1.0}, {"repeat": None}, {"cycle": 1.0}, {"cycle": 50.0}]
    assert decisions(Tacit(**fixed, s=1, alpha=0.24), signals) == [False, False, False, True, True]
    assert decisions(Tacit(**fixed, s=1, alpha=0.26), signals)[3:] == [False, True]
    assert not any(decisions(Tacit(**fixed, s=1, alpha=0.51), signals))


def test_a_score_applies_only_at_its_own_checkpoints_but_sums_them_all():
    rule = Scored(scores=[Score(first=3, last=3, total={"repeat": 1})], threshold=2)
    assert decisions(rule, [{"repeat": 1}, {"repeat": 1}, {}, {"repeat": 1}]).index(True) == 3
    assert not any(decisions(rule, [{"repeat": 1}, {}, {}, {"repeat": 9}]))


def test_a_mix_sends_its_share_to_strong_whatever_the_split():
    tasks = [Task(id=f"t{number}", prompt="") for number in range(4000)]
    sent = [decisions(Mix(share=0.3), [], task.id)[0] for task in tasks if task.part == "test"]
    assert sum(sent) / len(sent) == pytest.approx(0.3, abs=0.04)


def test_the_file_round_trips_and_its_id_ignores_the_name(tmp_path):
    strong = Endpoint(base_url="http://127.0.0.1:1/v1", model="m", api_key_env="STRONG_KEY")
    policy = Policy(name="a", family="f", rule=Mix(share=0.5), endpoints={"strong": strong})
    (tmp_path / "policy.json").write_bytes(b"\xef\xbb\xbf" + policy.dumps())
    assert load_policy(tmp_path / "policy.json") == policy
    assert policy.model_copy(update={"name": "b"}).id == policy.id
    assert policy.model_copy(update={"style": "trimmed"}).id != policy.id


GOOD = {"format": 1, "name": "p", "family": "f", "rule": {"kind": "mix", "share": 1}}
UNKNOWN_FEATURE = {"kind": "scored", "scores": [{"first": 0, "task": {"size": 1}}]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"w": {}}', "not a policy"),
        (json.dumps(GOOD | {"format": 2}), "has format 2"),
        (json.dumps(GOOD | {"style": "fast"}), "style"),
        (json.dumps(GOOD | {"rule": {"kind": "mix", "share": 2}}), "rule.mix.share"),
        (json.dumps(GOOD | {"rule": UNKNOWN_FEATURE}), "not among the columns"),
        (" " * (5 << 20), "at most"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "policy.json").write_text(text)
    with pytest.raises(UserError, match=f"policy.json: .*{cause}"):
        load_policy(tmp_path / "policy.json")
