CREATE OR REPLACE VIEW shadow_setup AS
FROM stored_shadow_setups ORDER BY stored_at DESC LIMIT 1;

-- The training episodes that the current decision model has shadowed, and what its calls cost.
CREATE OR REPLACE VIEW shadows AS
SELECT
    e.key, e.attempt, e.task_id, t."group", e.arm, e.repeat, e.success, s.decisions,
    usage_cost(p.price, s.decider_usage) AS decider_cost
FROM stored_shadows s
JOIN shadow_setup v USING (version)
JOIN episodes e ON e.key = s.key
JOIN tasks t ON t.task_id = e.task_id
LEFT JOIN prices p ON p.role = 'decider' AND p.model = v.model
WHERE e.split = 'train' AND e.success IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY s.key ORDER BY s.stored_at) = 1;

-- A row a choice. Correct means the gold label where the agent gave one, else the LLM's choice.
-- `needs` lists the points that must all be delegated for the choice to save its call.
CREATE OR REPLACE VIEW decisions AS
WITH made AS (
    SELECT
        * EXCLUDE (decisions, decider_cost), decider_cost / len(decisions) AS decider_cost,
        unnest(decisions, max_depth := 2)
    FROM shadows
)
SELECT
    d.task_id, d.point, d.confidence,
    d.choice = coalesce(d.gold, d.llm_choice) AS correct,
    CASE WHEN coalesce(d.gold, d.llm_choice) IS NOT NULL
        THEN d.llm_choice IS NOT DISTINCT FROM coalesce(d.gold, d.llm_choice) END AS llm_correct,
    d."group", d.arm, d.repeat, d.step, d.options, d.choice, d.llm_choice, d.gold,
    d.covered, d.problem, len(d.needs) > 0 AS saves_call, d.needs,
    c.cost AS llm_cost, d.decider_cost, d.success, d.key, d."call"
FROM made d LEFT JOIN calls c USING (key, attempt, "call");
