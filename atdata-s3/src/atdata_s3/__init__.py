"""S3 storage for atdata."""
