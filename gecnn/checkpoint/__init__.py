"""A search's record as one HDF5 file."""
