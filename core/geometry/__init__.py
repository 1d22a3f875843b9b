"""Cameras, poses and meshes."""
