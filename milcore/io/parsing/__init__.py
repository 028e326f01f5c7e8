"""Stage 1: parse a file into a `Table`, whose columns have no roles yet."""
