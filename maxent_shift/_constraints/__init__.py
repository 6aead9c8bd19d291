"""Match and Expect, and the groups of rows that a statement is about."""
