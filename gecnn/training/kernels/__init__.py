"""Triton kernels. They take shapes at run time, so nothing is compiled per network, and use no atomics."""
