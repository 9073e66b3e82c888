import pytest

from spareplan.checkpoints.stores import open_store


@pytest.fixture(
    params=[
        "folder",
        *(pytest.param(name, marks=pytest.mark.s3) for name in ("minio", "seaweedfs", "garage")),
    ]
)
def store(request, tmp_path, s3_keys):
    """An empty store of each kind."""
    if request.param == "folder":
        return open_store(tmp_path / "store", create=True)
    return open_store(request.getfixturevalue(request.param).new_bucket().address)
