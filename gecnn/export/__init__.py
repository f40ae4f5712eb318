"""A trained network as a folder that needs no gecnn, and predictions from such a folder."""
