"""Tasks: pure functions of a batched state."""
