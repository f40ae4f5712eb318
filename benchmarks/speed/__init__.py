"""gecnn's training speed beside its peers."""
