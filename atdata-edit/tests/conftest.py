from support.cloud import s3_bucket, s3_server  # noqa: F401
