"""The procedural generator of furnished rooms."""
