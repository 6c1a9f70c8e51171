"""The parts of the `evaluate` stage."""
