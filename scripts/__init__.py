"""The command line and its commands. Layers: cli, commands, experiments, reporting."""
