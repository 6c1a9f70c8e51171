"""Run, replay, fork and import episodes."""
