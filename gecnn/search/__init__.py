"""Engines and the search clock: results in, candidates out."""
