"""The built-in solver plugins. Each imports its backend only when it runs.

Notation shared by all solvers:

- W has the shape (n_blocks, n_features + 1), with the intercept weight in the last column.
  `n_weights` is its size.
- The objective is 1/2 ||W||^2 plus the risk, which is the weighted sum of the losses.
- A pass is one product of W with all rows of the data.
"""
