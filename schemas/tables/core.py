"""Tasks, episodes, calls and what is needed to price them."""

from switchpoint.schemas.tables import ListOf, Struct, Table

SETUPS = Table(  # the fields of `Setup`
    "setups",
    {
        "source": "VARCHAR",
        "agent_revision": "VARCHAR",
        "max_steps": "INTEGER",
        "cheap_model": "VARCHAR",
        "cheap_version": "VARCHAR",
        "strong_model": "VARCHAR",
        "strong_version": "VARCHAR",
        "teacher_version": "VARCHAR",
        "checkpoint": "VARCHAR",
        "repeats": "INTEGER",
        "on_agent_error": "VARCHAR",
    },
)

PRICES = Table(
    "prices",
    {
        "role": "VARCHAR",
        "model": "VARCHAR",
        "call": "DOUBLE",
        "input": "DOUBLE",
        "output": "DOUBLE",
        "cached_input": "DOUBLE",
        "cache_write": "DOUBLE",
    },
)

TASKS = Table(  # a row each time that a task appears, changes or goes
    "tasks",
    {
        "source": "VARCHAR",
        "task_id": "VARCHAR",
        "digest": "VARCHAR",
        "prompt": "VARCHAR",
        "split": "VARCHAR",
        "group": "VARCHAR",
        "features": "VARCHAR",  # JSON
        "data": "VARCHAR",  # JSON
        "removed": "BOOLEAN",
    },
)

CALLS = Table(  # a row for each reply that was paid for, in any role
    "calls",
    {
        "key": "VARCHAR",  # the episode, or the question put to the teacher or the decider
        "task_id": "VARCHAR",
        "attempt": "INTEGER",
        "call": "INTEGER",  # from 0, in the order in which the attempt's replies came
        "step": "INTEGER",  # for a call that is no step, the steps begun before it
        "is_step": "BOOLEAN",
        "role": "VARCHAR",
        "model": "VARCHAR",
        "run_id": "VARCHAR",
        "called_at": "TIMESTAMP",  # NULL in imported logs, which cost nothing here
        "seconds": "DOUBLE",
        "request_hash": "VARCHAR",
        # An attempt stores each distinct message once, numbered in order of appearance.
        "new_messages": "VARCHAR",  # JSON list of those that this call adds
        "message_runs": "INTEGER[]",  # the request, as start, stop, start, stop, ... of numbers
        "params": "VARCHAR",  # JSON of the rest of the request; NULL if as in the call before
        "note": "VARCHAR",  # JSON that the handle attached, such as a typed choice
        "raw": "VARCHAR",  # the response body
        "fault": "VARCHAR",  # why the reply was unusable, if it was
        "action": "VARCHAR",
        "reasoning": "VARCHAR",
        "finish_reason": "VARCHAR",
        "cut_short": "BOOLEAN",
        "served_model": "VARCHAR",
        "fingerprint": "VARCHAR",
        "input_tokens": "BIGINT",
        "output_tokens": "BIGINT",
        "cached_tokens": "BIGINT",
        "cache_write_tokens": "BIGINT",
        "reasoning_tokens": "BIGINT",
        "estimated_input_tokens": "BIGINT",  # only where the server reported no usage
        "estimated_output_tokens": "BIGINT",
        "nll": "DOUBLE",
        "logprob_scope": "VARCHAR",
        "logprob_tokens": "INTEGER",
        "floored_tokens": "INTEGER",
    },
)

_USAGE = Struct(
    dict.fromkeys(("calls", "input", "output", "cached", "cache_write", "estimated"), "BIGINT")
)
_SIGNALS = ListOf(Struct({"name": "VARCHAR", "values": "DOUBLE[]"}))

EPISODES = Table(  # a row each time that an episode ends; the last one counts
    "episodes",
    {
        "key": "VARCHAR",
        "task_id": "VARCHAR",
        "task_digest": "VARCHAR",
        "arm": "VARCHAR",
        "version": "VARCHAR",
        "repeat": "INTEGER",  # from 0; a drift sample has minus the number of its day
        "kept": "INTEGER",
        "style": "VARCHAR",
        "policy": "VARCHAR",
        "attempt": "INTEGER",
        "ended": "INTEGER",  # how many times this episode had ended before
        "run_id": "VARCHAR",
        "ending": "VARCHAR",  # success, failure or no_outcome
        "reason": "VARCHAR",
        "detail": "VARCHAR",
        "score": "DOUBLE",
        "details": "VARCHAR",  # JSON
        "steps": "INTEGER",
        "replied_steps": "INTEGER",  # one fewer where the last call overflowed the context
        "primer": "INTEGER",  # assistant turns that the first request already held
        "seconds": "DOUBLE",
        "logprob_scope": "VARCHAR",
        "after_action_signals": _SIGNALS,  # u(t) of each diagnostic, a value a checkpoint
        "proposal_signals": _SIGNALS,
        # What the episode would use if deployed: replayed calls count, side calls do not.
        "cheap_usage": _USAGE,
        "strong_usage": _USAGE,
        "decider_usage": _USAGE,
        "decider_model": "VARCHAR",
    },
)

OUTCOME_CORRECTIONS = Table(
    "outcome_corrections",
    {
        "key": "VARCHAR",
        "task_id": "VARCHAR",
        "action": "VARCHAR",  # success, failure, exclude, or undo to restore the stored ending
        "author": "VARCHAR",
        "why": "VARCHAR",
    },
)

HOLDS = Table(  # money reserved for calls that were sent and never answered
    "holds",
    {"role": "VARCHAR", "held_at": "TIMESTAMP", "amount": "DOUBLE", "run_id": "VARCHAR"},
)

RUNS = Table(  # a row when a spending command starts, and one when it ends
    "runs",
    {
        "run_id": "VARCHAR",
        "command": "VARCHAR",
        "started_at": "TIMESTAMP",
        "status": "VARCHAR",  # started, done, failed, or the kind of its halt
        "message": "VARCHAR",
    },
)

TABLES = (SETUPS, PRICES, TASKS, CALLS, EPISODES, OUTCOME_CORRECTIONS, HOLDS, RUNS)
