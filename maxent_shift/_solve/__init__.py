"""Find the theta that minimises a `Program`'s dual, and certify it.

Start at `driver`, which runs `newton`, `gradient` or a conic solver. Whichever ran, `certificate`
judges its theta, and the result is an `Answer`. One Newton iteration takes the Hessian from
`curvature`, and a direction and a length from `step`, which leaves sets with kinks to `subproblem`.
"""
