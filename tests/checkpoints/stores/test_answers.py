"""Listings that no sound server gives. No request leaves the process."""

import itertools

import pytest

from spareplan.checkpoints.stores import RefusedError, open_store
from spareplan.checkpoints.stores.s3.client import Client


def page(size="1", truncated="false", token=""):
    return (
        f"<ListBucketResult><IsTruncated>{truncated}</IsTruncated>"
        f"<NextContinuationToken>{token}</NextContinuationToken><Contents><Key>a</Key><Size>{size}</Size>"
        "<LastModified>2026-03-01T14:00:00Z</LastModified></Contents></ListBucketResult>"
    ).encode()


@pytest.mark.parametrize(
    ("pages", "problem"),
    [
        ([page(size="-1")], "no valid Size"),
        ([page(size="9" * 400)], "no valid Size"),
        ([page(truncated="trve")], "no valid IsTruncated"),
        ([page(truncated="true", token=token) for token in "ab"], "does not advance"),
    ],
)
def test_a_listing_that_makes_no_sense_is_an_error_and_never_a_short_or_endless_one(
    pages, problem, s3_keys, monkeypatch
):
    answers = itertools.islice(itertools.cycle(pages), 10)
    monkeypatch.setattr(Client, "call_once", lambda *_: ({}, next(answers)))
    with pytest.raises(RefusedError, match=problem):
        list(open_store("s3://bucket?endpoint=http://127.0.0.1:9").entries())
