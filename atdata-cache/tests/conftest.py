from support.cloud import gcs_bucket, gcs_server, s3_bucket, s3_server  # noqa: F401
from support.storage_fixtures import bucket, dataset_url, quick_retries, served, server  # noqa: F401
