"""The tuned estimators. `pipeline` runs their four stages, and `config` has the thresholds."""
