"""What to run and what came of it: graphs, tasks, runs, sweeps and reports."""
