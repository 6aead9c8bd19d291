"""Questions about a program beyond its optimum: conflicts, bounds and worst cases."""
