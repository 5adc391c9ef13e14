"""A plan's samples in other forms: tables, pipelines and previews."""
