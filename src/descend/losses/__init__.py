"""Losses: each is one class, which NumPy, torch and the kernels all run."""
