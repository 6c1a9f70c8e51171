"""Built-in agents and the simulated world, written like any user's agent."""
