-- The AB=01 pairs. "After step k" is checkpoint k + shift.
CREATE OR REPLACE VIEW rescued_pairs AS
SELECT
    task_id, repeat, split,
    max(key) FILTER (arm = 'cheap') AS cheap_key,
    max(key) FILTER (arm = 'strong') AS strong_key,
    max(checkpoints) FILTER (arm = 'cheap') AS checkpoints,
    (SELECT (checkpoint = 'proposal')::INTEGER FROM setup) AS shift
FROM episodes
WHERE (arm = 'cheap' AND NOT success) OR (arm = 'strong' AND success)
GROUP BY task_id, repeat, split
HAVING count(*) = 2;

-- Every label of every teacher version, with what its calls cost.
CREATE OR REPLACE VIEW labels AS
SELECT l.*, c.cost
FROM (FROM stored_labels QUALIFY row_number() OVER (PARTITION BY key ORDER BY stored_at) = 1) l
LEFT JOIN (SELECT key, sum(cost) AS cost FROM calls WHERE role = 'teacher' GROUP BY key) c USING (key);

CREATE OR REPLACE VIEW teacher_versions AS
SELECT
    teacher_version, min(model) AS model, min(prompt_version) AS prompt_version,
    count(DISTINCT key) AS labels, min(stored_at) AS first_used,
    teacher_version IS NOT DISTINCT FROM (SELECT teacher_version FROM setup) AS current
FROM stored_labels GROUP BY teacher_version;

-- A correction belongs to Cheap's episode, so it outlasts any teacher.
CREATE OR REPLACE MACRO windows_by(wanted) AS TABLE
WITH corrections AS (
    FROM stored_window_corrections
    QUALIFY row_number() OVER (PARTITION BY cheap_key ORDER BY stored_at DESC) = 1 AND action <> 'undo'
), marked AS (
    SELECT
        p.*,
        greatest(if(c.action IS NULL, l.first_step, c.first_step) + shift, 1) AS opens,
        least(if(c.action IS NULL, l.last_step, c.last_step) + shift, checkpoints) AS closes,
        CASE c.action WHEN 'set' THEN 'ok' WHEN 'reject' THEN 'rejected' ELSE l.status END AS verdict,
        if(c.action IS NULL, 'teacher', 'manual') AS source,
        if(c.action IS NULL, l.reason, c.why) AS reason,
        coalesce(c.author, l.model) AS author,
        l.teacher_version, l.cost, l.key AS label_key,
        coalesce(c.stored_at, l.stored_at) AS labelled_at
    FROM rescued_pairs p
    LEFT JOIN (FROM labels WHERE teacher_version = wanted) l USING (cheap_key, strong_key)
    LEFT JOIN corrections c USING (cheap_key)
)
SELECT
    task_id, repeat, split,
    CASE WHEN verdict = 'ok' AND opens <= closes THEN opens END AS a,
    CASE WHEN verdict = 'ok' AND opens <= closes THEN closes END AS b,
    checkpoints,
    -- "Before step 1" is a checkpoint in proposal mode only.
    if(verdict = 'ok' AND opens > closes, 'invalid', verdict) AS status,
    source, reason, author, teacher_version, cost, labelled_at, cheap_key, strong_key, label_key
FROM marked
WHERE verdict IS NOT NULL;

CREATE OR REPLACE VIEW windows AS
FROM windows_by((SELECT teacher_version FROM setup));
