"""Learn when an LLM agent should hand a task from a cheap model to a strong one."""
