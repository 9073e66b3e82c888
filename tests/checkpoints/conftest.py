from tests.checkpoints.copies import ckpt, far, machine, near, run, store
from tests.labs.prometheus import promtool
from tests.labs.s3 import bucket, garage, minio, relay, s3_keys, seaweedfs

__all__ = [
    "bucket",
    "ckpt",
    "far",
    "garage",
    "machine",
    "minio",
    "near",
    "promtool",
    "relay",
    "run",
    "s3_keys",
    "seaweedfs",
    "store",
]
