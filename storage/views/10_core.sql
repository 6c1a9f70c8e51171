-- One row: the versions that are current.
CREATE OR REPLACE VIEW setup AS
FROM stored_setups ORDER BY stored_at DESC LIMIT 1;

CREATE OR REPLACE VIEW prices AS
SELECT role, model, {
    'call': "call", 'input': "input", 'output': "output",
    'cached_input': coalesce(cached_input, "input"), 'cache_write': coalesce(cache_write, "input")
} AS price
FROM stored_prices
QUALIFY row_number() OVER (PARTITION BY role, model ORDER BY stored_at DESC) = 1;

-- Cached and cache-write tokens lie within the input tokens. With no price, the cost is NULL.
CREATE OR REPLACE MACRO cost_of(price, calls, tokens_in, tokens_out, cached, written) AS
    calls * price['call'] + (
        greatest(tokens_in - cached - written, 0) * price['input']
        + cached * price['cached_input'] + written * price['cache_write']
        + tokens_out * price['output']
    ) / 1e6;

CREATE OR REPLACE MACRO usage_cost(price, used) AS
    CASE WHEN used['calls'] IS NULL THEN 0 ELSE cost_of(
        price, used['calls'], used['input'], used['output'], used['cached'], used['cache_write']
    ) END;

CREATE OR REPLACE VIEW tasks AS
SELECT task_id, prompt, split, "group", features, data, digest
FROM (
    FROM stored_tasks WHERE source = (SELECT source FROM setup)
    QUALIFY row_number() OVER (PARTITION BY task_id ORDER BY stored_at DESC) = 1
)
WHERE NOT removed;

-- Every reply that was paid for: all roles, versions and attempts.
CREATE OR REPLACE VIEW calls AS
SELECT
    c.*,
    CASE WHEN c.role = 'delegated' THEN 0 ELSE cost_of(
        p.price, 1,
        coalesce(input_tokens, estimated_input_tokens, 0),
        coalesce(output_tokens, estimated_output_tokens, 0),
        coalesce(cached_tokens, 0), coalesce(cache_write_tokens, 0)
    ) END AS cost,
    estimated_input_tokens IS NOT NULL AND p.price['input'] + p.price['output'] > 0 AS cost_estimated
FROM stored_calls c LEFT JOIN prices p USING (role, model);

-- How each episode of any version last ended. An outcome, once stored, is final.
-- Only the few that ended more than once are ranked, so that the rest stream and can be filtered.
CREATE OR REPLACE VIEW all_episodes AS
WITH again AS (SELECT key FROM stored_episodes GROUP BY key HAVING count(*) > 1)
FROM stored_episodes ANTI JOIN again USING (key)
UNION ALL
FROM stored_episodes SEMI JOIN again USING (key)
QUALIFY row_number() OVER (
    PARTITION BY key ORDER BY ending = 'no_outcome', ended DESC, stored_at
) = 1;

CREATE OR REPLACE VIEW corrected_outcomes AS
FROM (SELECT key, arg_max(action, stored_at) AS action FROM stored_outcome_corrections GROUP BY key)
WHERE action <> 'undo';

CREATE OR REPLACE VIEW episodes AS
WITH judged AS (
    SELECT
        e.*, t.split, s.checkpoint, s.cheap_model, s.strong_model,
        c.action IS NOT NULL AS corrected,
        CASE
            WHEN c.action IN ('success', 'failure') THEN c.action
            WHEN c.action = 'exclude' THEN 'no_outcome'
            WHEN e.reason = 'agent_error' AND s.on_agent_error = 'failure' THEN 'failure'
            ELSE e.ending
        END AS judgement
    FROM all_episodes e
    JOIN tasks t ON t.task_id = e.task_id AND t.digest = e.task_digest
    CROSS JOIN setup s
    LEFT JOIN corrected_outcomes c ON c.key = e.key
    WHERE e.repeat >= 0 AND e.version = CASE e.arm
        WHEN 'cheap' THEN s.cheap_version
        WHEN 'strong' THEN s.strong_version
        ELSE s.cheap_version || '/' || s.strong_version || '/' || s.checkpoint
    END
)
SELECT
    task_id, split, arm, repeat, kept, style, policy,
    judgement AS ending,
    CASE WHEN judgement <> 'no_outcome' THEN judgement = 'success' END AS success,
    CASE WHEN corrected THEN 'corrected' ELSE reason END AS reason,
    detail, corrected, score, details, steps,
    usage_cost(cheap.price, cheap_usage) + usage_cost(strong.price, strong_usage)
        + usage_cost(decider.price, decider_usage) AS cost,
    coalesce(cheap_usage['estimated'] * (cheap.price['input'] + cheap.price['output']), 0)
        + coalesce(strong_usage['estimated'] * (strong.price['input'] + strong.price['output']), 0)
        + coalesce(decider_usage['estimated'] * (decider.price['input'] + decider.price['output']), 0)
        > 0 AS cost_estimated,
    CASE checkpoint WHEN 'proposal' THEN replied_steps ELSE greatest(steps - 1, 0) END AS checkpoints,
    CASE checkpoint WHEN 'proposal' THEN proposal_signals ELSE after_action_signals END AS signals,
    logprob_scope, primer, seconds, cheap_usage, strong_usage, decider_usage,
    key, attempt, run_id, stored_at
FROM judged
LEFT JOIN prices cheap ON cheap.role = 'cheap' AND cheap.model = cheap_model
LEFT JOIN prices strong ON strong.role = 'strong' AND strong.model = strong_model
LEFT JOIN prices decider ON decider.role = 'decider' AND decider.model = decider_model;

-- A fork has rows only for the steps that it paid for.
CREATE OR REPLACE VIEW steps AS
SELECT
    e.task_id, e.arm, e.repeat, c.step,
    c.* EXCLUDE (task_id, step, is_step, fault, attempt, message_runs, request_hash)
FROM calls c JOIN episodes e USING (key, attempt)
WHERE c.is_step AND c.fault IS NULL;

CREATE OR REPLACE VIEW pairs AS
FROM (
    SELECT
        task_id, repeat, split,
        max(success::INTEGER) FILTER (arm = 'cheap') || '' || max(success::INTEGER) FILTER (arm = 'strong') AS ab,
        max(key) FILTER (arm = 'cheap') AS cheap_key,
        max(key) FILTER (arm = 'strong') AS strong_key
    FROM episodes WHERE arm IN ('cheap', 'strong')
    GROUP BY ALL
)
WHERE ab IS NOT NULL;

-- By UTC day. `estimated` is the part of `cost` for which the server reported no usage.
-- `unconfirmed` is apart from `cost`: what was reserved for calls that were never answered.
CREATE OR REPLACE VIEW spend AS
WITH paid AS (
    SELECT
        role, called_at::DATE AS day, count(*) AS calls, sum(cost) AS cost,
        coalesce(sum(cost) FILTER (cost_estimated), 0) AS estimated,
        sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
        sum(cached_tokens)::BIGINT AS cached_tokens,
        sum(cache_write_tokens)::BIGINT AS cache_write_tokens,
        sum(reasoning_tokens)::BIGINT AS reasoning_tokens
    FROM calls WHERE called_at IS NOT NULL GROUP BY ALL
), held AS (
    SELECT role, held_at::DATE AS day, sum(amount) AS unconfirmed FROM stored_holds GROUP BY ALL
)
SELECT * REPLACE (
    coalesce(calls, 0) AS calls,
    CASE WHEN calls IS NULL THEN 0 ELSE cost END AS cost,
    coalesce(estimated, 0) AS estimated,
    coalesce(unconfirmed, 0) AS unconfirmed
)
FROM paid FULL JOIN held USING (role, day);

-- What counts against the cap, by the minute.
CREATE OR REPLACE VIEW charges AS
SELECT date_trunc('minute', "at") AS minute, sum(amount) AS amount
FROM (
    SELECT called_at AS "at", cost AS amount FROM calls
    UNION ALL SELECT held_at, amount FROM stored_holds
)
WHERE "at" IS NOT NULL AND amount > 0
GROUP BY ALL;

CREATE OR REPLACE VIEW runs AS
SELECT
    run_id, command, started_at, status, message,
    CASE WHEN status <> 'started' THEN stored_at END AS ended_at
FROM stored_runs
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY stored_at DESC) = 1;

-- Which episodes are not run again. An outage is retried for ever; another fault three times.
CREATE OR REPLACE VIEW episode_states AS
SELECT
    key, any_value(task_id) AS task_id, any_value(task_digest) AS task_digest,
    any_value(arm) AS arm, any_value(version) AS version, any_value(repeat) AS repeat,
    max(ended) + 1 AS ended, arg_max(reason, ended) AS reason, arg_max(run_id, ended) AS run_id,
    bool_or(ending <> 'no_outcome' OR action IS NOT NULL) AS finished,
    NOT finished AND (
        bool_or(reason = 'content_filter' OR (reason = 'replay_mismatch' AND arm = 'fork'))
        OR count(*) FILTER (steps > 0 AND NOT is_outage(reason)) >= 3
    ) AS given_up
FROM stored_episodes LEFT JOIN corrected_outcomes USING (key) GROUP BY key;
