"""Spec and Problem."""
