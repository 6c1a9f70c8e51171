"""Signs that an endpoint is no longer what the stored pairs were collected on."""

import math

from pydantic import BaseModel

from switchpoint.storage.database import Connection, fetch

DRIFT_DAYS = 14
DRIFT_LEVEL = 0.01  # low, as the test is read every morning
_NOTABLE_SHARE = 0.05

# A name is new if this run brought it to an endpoint that had answered under another.
# Probes belong to no task and are left out, or `check` would swallow the news.
_SERVED = """
WITH seen AS (
    SELECT role, model, served_model AS name, min(called_at) AS since, min(run_id) AS run
    FROM stored_calls WHERE called_at IS NOT NULL AND served_model IS NOT NULL AND task_id <> ''
    GROUP BY ALL
)
SELECT role, model, name, run, lag(name) OVER (PARTITION BY role, model ORDER BY since) AS before
FROM seen QUALIFY before IS NOT NULL AND run = $run ORDER BY role, since
"""
# Hosted models answer from several builds at once, so only a wholly new set of them counts.
_FINGERPRINTS = """
WITH seen AS (
    SELECT role, model, fingerprint, bool_or(run_id = $run) AS now, bool_or(run_id < $run) AS before
    FROM stored_calls WHERE fingerprint IS NOT NULL AND task_id <> '' GROUP BY ALL
)
SELECT role, min(fingerprint) FILTER (now) AS name FROM seen GROUP BY role, model
HAVING bool_or(now) AND bool_or(before) AND NOT bool_or(now AND before) ORDER BY role
"""
_REPLIES = """
SELECT role, count(*) AS calls, count(*) FILTER (cut_short) AS cut_short,
    count(*) FILTER (nll IS NULL) AS no_nll
FROM stored_calls WHERE run_id = ? AND is_step AND fault IS NULL AND role IN ('cheap', 'strong')
GROUP BY role ORDER BY role
"""
_UNUSABLE = """
SELECT count(*) AS calls FROM stored_calls
WHERE run_id = ? AND role = 'cheap' AND is_step AND fault IS NULL AND nll IS NULL
    AND contains(raw, '"logprob"')
"""
# A drift sample's repeat is minus the number of its day.
_DRIFT = """
WITH sampled AS (
    SELECT e.task_id, e.arm, arg_min(e.ending, e.repeat) = 'success' AS now
    FROM all_episodes e JOIN tasks t ON t.task_id = e.task_id AND t.digest = e.task_digest, setup s
    WHERE e.repeat < 0 AND e.ending <> 'no_outcome'
        AND (e.arm, e.version) IN (('cheap', s.cheap_version), ('strong', s.strong_version))
        AND e.repeat < (SELECT min(repeat) FROM stored_episodes) + $days
    GROUP BY ALL
)
SELECT arm, count(*) AS tasks, count(*) FILTER (success) AS solved_before,
    count(*) FILTER (now) AS solved_now, count(*) FILTER (now <> success) AS changed
FROM sampled JOIN episodes USING (task_id, arm)
WHERE repeat = 0 AND success IS NOT NULL AND NOT corrected GROUP BY arm ORDER BY arm
"""


class Drift(BaseModel):
    """One arm's recent drift samples against the same tasks' first episodes."""

    arm: str
    tasks: int
    solved_before: int
    solved_now: int
    changed: int
    p_value: float  # exact McNemar test, two-sided

    def __str__(self) -> str:
        return (
            f"[{self.arm}] solves {self.solved_now} of {self.tasks} sampled tasks, and solved "
            f"{self.solved_before} at first (p = {self.p_value:.2g})"
        )


def drift(con: Connection) -> list[Drift]:
    """Each task counts once, with its latest sample of the last `DRIFT_DAYS`."""
    if not fetch(con, "FROM stored_episodes WHERE repeat < 0 LIMIT 1"):
        return []
    found = []
    for row in fetch(con, _DRIFT, {"days": DRIFT_DAYS}):
        changed = row["changed"]
        fewer = (changed - abs(row["solved_now"] - row["solved_before"])) // 2
        tail = sum(math.comb(changed, k) for k in range(fewer + 1)) / 2**changed
        found.append(Drift(**row, p_value=min(2 * tail, 1.0)))
    return found


def notices(con: Connection, run_id: str, arms: list[Drift] | None = None) -> list[str]:
    """What the user should hear about this run's replies, each with what to do.

    `arms` is the lake's `drift`, if the caller has it already.
    """
    drifted = [
        f"drift: {arm}; if its model changed, give it a new `revision` to collect afresh"
        for arm in (drift(con) if arms is None else arms)
        if arm.p_value < DRIFT_LEVEL
    ]
    return [*_served(con, run_id), *_replies(con, run_id), *drifted]


def _served(con: Connection, run_id: str) -> list[str]:
    advice = "if it is another model, give it a new `revision`, or the two are pooled"
    renamed = {row["role"]: row for row in fetch(con, _SERVED, {"run": run_id})}
    found = [
        f"[{role}] changed its served model from {row['before']!r} to {row['name']!r}; {advice}"
        for role, row in renamed.items()
    ]
    return found + [
        f"[{row['role']}] answers with a new fingerprint, {row['name']!r}; {advice}"
        for row in fetch(con, _FINGERPRINTS, {"run": run_id})
        if row["role"] not in renamed
    ]


def _replies(con: Connection, run_id: str) -> list[str]:
    found = []
    for row in fetch(con, _REPLIES, [run_id]):
        role, calls = row["role"], row["calls"]
        if row["cut_short"] >= _NOTABLE_SHARE * calls:
            found.append(
                f"[{role}] hit the token limit in {row['cut_short']:,} of {calls:,} replies; "
                "raise max_tokens unless that is meant"
            )
        if role == "cheap" and row["no_nll"] >= _NOTABLE_SHARE * calls:
            unusable = fetch(con, _UNUSABLE, [run_id])[0]["calls"]
            if unusable >= _NOTABLE_SHARE * calls:
                found.append(
                    f"[cheap] gave unusable logprobs in {unusable:,} of {calls:,} replies (runs "
                    "of exact zeros, or logits); turn off speculative decoding or logit output"
                )
    return found
