"""Rows on Dask. The rest of the package sees them only through `_data/chunks.py`."""
