"""Find the theta that minimises a `Program`'s dual, and certify it.

Start at `driver`, which chooses among `newton`, `gradient` and `conic`. Whichever ran,
`certificate` judges its theta. One Newton iteration takes the Hessian from `curvature`, a direction
from `step`, and a length from `line_search`.
"""
