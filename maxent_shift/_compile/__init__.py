"""Declarations and samples become stages."""
