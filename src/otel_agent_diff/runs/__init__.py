"""Build the tree of agents, turns and calls of a run from its digested observations."""
