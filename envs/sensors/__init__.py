"""Camera sensors and view caches."""
