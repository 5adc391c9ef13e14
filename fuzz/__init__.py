"""Fuzzing of the parsers that atdata has of its own. Run with `make fuzz`."""
