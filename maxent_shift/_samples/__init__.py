"""The source and the target together, and what is worked out from both: encodings, folds, scope."""
