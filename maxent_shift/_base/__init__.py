"""What every layer uses: errors, array types, saved records, row blocks and printed tables."""
