"""The convex sets that a constraint's residual must lie in.

`base` has the declarations' protocol, and `numeric` has the solvers'. `box`, `ball`, `ridge` and
`orders` each hold some built-in sets with their mathematics. `conic` derives that for a user's set.
"""
