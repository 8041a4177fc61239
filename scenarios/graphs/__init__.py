"""Where graphs come from: generators, files and networkx."""
