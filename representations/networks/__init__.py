"""Small networks that any objective or agent can train from scratch."""
