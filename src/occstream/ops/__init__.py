"""Differentiable Gaussian operators: Numba on the CPU, plain PyTorch twins elsewhere."""
