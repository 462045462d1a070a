"""Scene files in the THOR HDF5 format: reading, checking and generating them."""
