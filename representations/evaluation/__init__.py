"""The metrics of `probe`, as functions of frozen features."""
