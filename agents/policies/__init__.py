"""Next-best-view policies. A new one is a module here and an entry in `registry.POLICIES`."""
