"""BNF text to rules, and codons to tokens."""
