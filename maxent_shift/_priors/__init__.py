"""Priors: the predictions that a model keeps wherever no constraint moves it."""
