"""Stage 3 for cohorts: join clinical tables to per-slide files or to a table of instances."""
