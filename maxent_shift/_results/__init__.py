"""Solutions, their reports, comparisons of them, and saved files."""
