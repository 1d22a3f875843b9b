"""Devices, processes, threads, memory and logging."""
