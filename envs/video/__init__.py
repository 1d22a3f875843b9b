"""Sources of clips: recordings, scripted trajectories and policy rollouts."""
