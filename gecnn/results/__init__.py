"""What users read from a record."""
