"""CUDA kernels. They contain only loops, and share their arithmetic with the CPU kernels."""
