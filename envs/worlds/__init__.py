"""The world types, their registry, and `open_world`."""
