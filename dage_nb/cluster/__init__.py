"""Python and shell nodes on a Dask cluster. The run decides what is ready; Dask places it."""
