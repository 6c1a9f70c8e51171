-- The latest evaluation of the current versions: a row for each candidate and split.
CREATE OR REPLACE VIEW results AS
SELECT * EXCLUDE (version)
FROM stored_results
WHERE version = (SELECT cheap_version || '/' || strong_version || '/' || checkpoint FROM setup)
QUALIFY stored_at = max(stored_at) OVER ();

-- A row for each time that the test split was scored.
CREATE OR REPLACE VIEW looks AS
SELECT stored_at AS looked_at, policy, policy_id, len(task_ids) AS tasks FROM stored_looks;
