"""Decoding on a CUDA device: a paged cache, its Triton kernels, and each step as one CUDA graph."""
