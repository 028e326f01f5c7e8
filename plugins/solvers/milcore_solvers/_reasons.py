"""Reasons for rejecting a problem that several solvers return from `refusal`."""

MAX_NORM_REASON = "it does not support max_norm"
NO_CONVEX_SOLVER_REASON = "no installed convex solver supports the problem"
