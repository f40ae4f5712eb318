"""Evolve convolutional networks from a BNF grammar."""

__version__ = "0.1.0"
