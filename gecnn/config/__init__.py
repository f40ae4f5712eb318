"""The settings: their definition, loading and errors, the recipes, and data-dependent defaults."""
