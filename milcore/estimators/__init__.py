"""The scikit-learn estimators, one per module. They access problems and solvers by name only.

`base.Estimator` validates and encodes the data, and predicts. `plain.PlainEstimator` trains with
fixed parameters. `wrapper.Wrapper` is the base class of meta-estimators.
"""
