"""Populations: whose rows a constraint's statistics are taken over."""
