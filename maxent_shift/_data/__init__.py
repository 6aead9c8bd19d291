"""Reading: whatever a user passes as rows becomes a checked `Table`."""
