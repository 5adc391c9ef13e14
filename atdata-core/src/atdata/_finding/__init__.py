"""From a path to a plan."""
