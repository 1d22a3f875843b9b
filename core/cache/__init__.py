"""Content-addressed, memory-mapped disk caches."""
