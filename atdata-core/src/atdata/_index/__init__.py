"""Datasets with names."""
