"""Jobs in, results out."""
