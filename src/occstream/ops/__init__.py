"""Differentiable Gaussian operators: Numba on the CPU, Triton on CUDA, plain PyTorch twins elsewhere."""
