"""Stage 3: join the rows of an `InstanceTable` into the examples of a `Dataset`."""
