-- The current model's w, a row a diagnostic. Empty before the first fit.
CREATE OR REPLACE VIEW weights AS
SELECT diagnostic, w, standard_error, snapshot
FROM stored_weights
QUALIFY stored_at = max(stored_at) OVER ();
