"""Google Cloud Storage for atdata."""
