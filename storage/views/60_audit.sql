-- Clocks rise at every step, and uncertainty is never 0: a graded signal has to stand out to fire.
CREATE OR REPLACE MACRO signal_around(name, u, a, b) AS {
    'diagnostic': name,
    'before': coalesce(list_sum(u[1:a - 1]), 0),
    'inside': coalesce(list_sum(u[a:b]), 0),
    'after': coalesce(list_sum(u[b + 1:]), 0),
    'fired': coalesce(
        name NOT IN ('elapsed', 'pressure')
        AND list_max(u[a:b]) >= least(1, list_avg(u) + 1e-9),
        false
    )
};

CREATE OR REPLACE VIEW window_evidence AS
SELECT w.*, CASE WHEN w.status = 'ok' THEN [
    signal_around(s['name'], s['values'], w.a, w.b)
    FOR s IN if(setup.checkpoint = 'proposal', e.proposal_signals, e.after_action_signals)
] END AS evidence
FROM windows w
JOIN all_episodes e ON e.key = w.cheap_key
CROSS JOIN setup;

-- A row a diagnostic of each usable window: U(a - 1), U(b) - U(a - 1), and the rest up to U(C).
CREATE OR REPLACE VIEW window_signals AS
SELECT task_id, repeat, unnest(evidence, recursive := true) FROM window_evidence;

-- A row a window, with its task, its teacher, and the risk under the current model's weights.
CREATE OR REPLACE VIEW window_audit AS
SELECT
    w.* EXCLUDE (label_key, evidence), t.prompt, t."group", t.features,
    list_sum([weight[s['diagnostic']] * s['before'] FOR s IN evidence]) AS risk_before,
    list_sum([weight[s['diagnostic']] * s['inside'] FOR s IN evidence]) AS risk_inside,
    list_sum([weight[s['diagnostic']] * s['after'] FOR s IN evidence]) AS risk_after,
    list_sort([s['diagnostic'] FOR s IN evidence IF s['fired']]) AS fired,
    l.prompt_version, l.reply, l.repaired, l.shortened
FROM window_evidence w
JOIN tasks t USING (task_id)
LEFT JOIN stored_labels l ON l.key = w.label_key
CROSS JOIN (SELECT map(list(diagnostic), list(w)) AS weight FROM weights);

-- Both trajectories of each window, a row a call. Cheap's step t is the evidence at checkpoint t.
CREATE OR REPLACE VIEW window_steps AS
SELECT
    w.task_id, w.repeat, e.arm, c.step,
    CASE
        WHEN e.arm = 'strong' OR w.a IS NULL THEN NULL
        WHEN c.step < w.a THEN 'before'
        WHEN c.step <= w.b THEN 'inside'
        ELSE 'after'
    END AS place,
    c.action, c.reasoning, c.nll, c.call
FROM (SELECT task_id, repeat, a, b, unnest([cheap_key, strong_key]) AS key FROM windows) w
JOIN all_episodes e USING (key)
JOIN stored_calls c ON c.task_id = w.task_id AND c.key = e.key AND c.attempt = e.attempt
WHERE c.is_step AND c.fault IS NULL;

CREATE OR REPLACE MACRO message_text(message) AS
    if(json_type(message, 'content') = 'ARRAY',
       array_to_string(message ->> '$.content[*].text', chr(10)),
       coalesce(message ->> 'content', ''));

-- One task's paired episodes with what each step led to, which only the next request holds.
CREATE OR REPLACE MACRO transcript(task) AS TABLE
WITH made AS (
    SELECT
        e.arm, e.repeat, c.step, c.call, c.action, c.is_step AND c.fault IS NULL AS counts,
        c.message_runs AS runs,
        flatten(list(c.new_messages::JSON[]) OVER (PARTITION BY c.key ORDER BY c.call)) AS known
    FROM episodes e JOIN stored_calls c USING (task_id, key, attempt)
    WHERE task_id = task AND e.arm IN ('cheap', 'strong')
), asked AS (
    SELECT
        arm, repeat, step, string_agg(action, chr(10) ORDER BY call) AS action,
        arg_min(flatten([known[runs[i] + 1:runs[i + 1]] FOR i IN range(1, len(runs), 2)]), call) AS request
    FROM made WHERE counts GROUP BY arm, repeat, step
), shown AS (
    SELECT *, list_position(list_reverse([m ->> 'role' FOR m IN request]), 'assistant') AS last_turn
    FROM asked
)
SELECT
    arm, repeat, step, action,
    lead(array_to_string(
        [message_text(m) FOR m IN request[len(request) + 2 - coalesce(last_turn, 2):]], chr(10)
    )) OVER (PARTITION BY arm, repeat ORDER BY step) AS observation
FROM shown
ORDER BY repeat, arm, step;

-- Second opinions on the current pairs, in checkpoints.
CREATE OR REPLACE VIEW second_opinions AS
SELECT
    p.task_id, p.repeat,
    CASE WHEN status = 'ok' THEN greatest(first_step + shift, 1) END AS a,
    CASE WHEN status = 'ok' THEN least(last_step + shift, checkpoints) END AS b,
    status, reason, model, teacher_version, stored_at AS labelled_at
FROM stored_opinions JOIN rescued_pairs p USING (cheap_key, strong_key);

-- Every correction ever made. One is in force while it is the last word on a current episode.
CREATE OR REPLACE VIEW corrections AS
SELECT
    c.task_id, e.repeat, CASE WHEN c.kind = 'outcome' THEN e.arm END AS arm, c.kind, c.action,
    c.first_step + (s.checkpoint = 'proposal')::INTEGER AS a,
    c.last_step + (s.checkpoint = 'proposal')::INTEGER AS b,
    c.author, c.why, c.stored_at AS made_at,
    c.stored_at = max(c.stored_at) OVER (PARTITION BY c.key, c.kind) AND c.action <> 'undo'
        AND e.version IN (s.cheap_version, s.strong_version)
        AND e.task_digest IN (SELECT digest FROM tasks) AS in_force
FROM (
    SELECT 'window' AS kind, * RENAME (cheap_key AS key) FROM stored_window_corrections
    UNION ALL BY NAME SELECT 'outcome' AS kind, * FROM stored_outcome_corrections
) c
JOIN all_episodes e ON e.key = c.key
CROSS JOIN setup s;
