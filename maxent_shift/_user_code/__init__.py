"""Calling a user's functions and scikit-learn estimators, and checking what they give."""
