"""What runs a job, on a Dask worker or in the calling process."""
