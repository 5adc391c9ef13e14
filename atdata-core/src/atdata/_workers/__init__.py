"""Where the work of a step is done."""
