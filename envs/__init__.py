"""What is seen, and how the camera moves."""
