from support.cloud import gcs_bucket, gcs_server, s3_bucket, s3_server  # noqa: F401
