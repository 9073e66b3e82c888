from tests.labs.s3 import s3_keys  # noqa: F401
