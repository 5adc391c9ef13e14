"""Sample types: their fields, their schema, and the way between bytes, columns and batches."""
