"""Where jobs run: in the calling process, or on a Dask cluster."""
