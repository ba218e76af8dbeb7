"""HDF5 files and Zarr stores: trees of arrays, in which a file, a group or a range of rows is an episode."""
