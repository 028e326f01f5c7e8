"""Stage 2: assign a role to each column of a `Table`, which gives an `InstanceTable`."""
