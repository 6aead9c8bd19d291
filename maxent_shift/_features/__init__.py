"""Feature functions f(x, y): the statistics that a constraint is about."""
