"""Bringing other formats in, and taking samples out."""
