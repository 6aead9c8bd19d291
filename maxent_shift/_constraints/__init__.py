"""Match, Expect and Hidden, and the groups of rows that a statement is about."""
