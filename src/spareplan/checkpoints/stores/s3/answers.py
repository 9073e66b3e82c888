"""Reading a server's XML, and turning its refusals into the store's errors."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from xml.etree import ElementTree

from spareplan.checkpoints.stores.errors import (
    DamagedError,
    KeyExistsError,
    MissingKeyError,
    MissingStoreError,
    NoAnswerError,
    RefusedError,
    StoreFullError,
    UnsafeKeyError,
    UploadLostError,
)
from spareplan.checkpoints.stores.s3.credentials import Credentials
from spareplan.fleet import words
from spareplan.fleet.errors import SpareplanError, quoted

_PASSING = {"RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict", "OperationAborted"}
_SPOILT_ON_THE_WAY = {"BadDigest", "XAmzContentSHA256Mismatch", "IncompleteBody"}
_FULL = ("storagefull", "quota", "no space left", "drive path full")
_UPLOAD_LOST = {"NoSuchUpload", "InvalidPart", "EntityTooSmall"}


class WantsChecksumError(RefusedError):
    """Buckets with Object Lock take no body without its MD5."""


@dataclass(frozen=True)
class Document:
    """An XML element. A field that is missing or malformed is an error, never an empty answer."""

    element: ElementTree.Element

    def all(self, name: str) -> list[Document]:
        return [Document(child) for child in self.element.iterfind(f"{{*}}{name}")]

    def optional(self, name: str) -> str:
        return self.element.findtext(f"{{*}}{name}") or ""

    def text(self, name: str) -> str:
        if value := self.optional(name):
            return value
        raise _malformed(name)

    def number(self, name: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", digits := self.text(name).strip()):
            raise _malformed(name)
        return int(digits)

    def flag(self, name: str) -> bool:
        """False if absent. Anything unclear is an error, or half a listing would pass for the whole."""
        if (word := self.optional(name).strip().lower()) not in ("", "true", "false"):
            raise _malformed(name)
        return word == "true"

    def time(self, name: str) -> float:
        try:
            return datetime.fromisoformat(self.text(name)).timestamp()
        except (ValueError, OverflowError):
            raise _malformed(name) from None


def _malformed(name: str) -> RefusedError:
    return RefusedError(f"the S3 server's answer has no valid {name}", hint="Check the endpoint.")


def parse(body: bytes, root: str) -> Document | None:
    try:
        element = ElementTree.fromstring(body.strip())
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    return Document(element) if element.tag.rpartition("}")[2] == root else None


def not_s3(status: int) -> MissingStoreError:
    return MissingStoreError(
        f"the answer (HTTP {status}) is not an S3 server's",
        hint="Check the endpoint: its port, http or https, and that it is not the web console.",
    )


def refusal(status: int, body: bytes, key: str, keys: Credentials, region: str | None) -> SpareplanError:
    """`region` is the bucket's, where the server says that it differs from ours."""
    error = parse(body, "Error")
    code, message = (error.optional("Code"), error.optional("Message")) if error else ("", "")
    said = words.printable(keys.scrub(f"{code}: {message}" if code else f"HTTP {status}"))[:200].rstrip(".: ")
    name = quoted(key, 200)
    if status == 507 or (status != 429 and any(word in said.lower() for word in _FULL)):
        return StoreFullError(
            f"the store is full ({said})", hint="Free some space, or keep fewer checkpoints there."
        )
    if code == "NoSuchBucket":
        return MissingStoreError(
            "the bucket does not exist", hint="Check its name and endpoint, or create it."
        )
    if code == "NoSuchKey" and key:
        return MissingKeyError(f"{name} is missing")
    if code in _UPLOAD_LOST:
        return UploadLostError(f"the server no longer has the parts of {name} ({said})")
    if code in ("KeyTooLongError", "XMinioInvalidObjectName"):
        return UnsafeKeyError(f"the server cannot store the name {name} ({said})")
    if status == 412:
        return KeyExistsError(f"{name} exists already")
    if status == 416:
        return DamagedError(f"{name} became shorter while it was read")
    if (status >= 500 and status != 501) or status in (408, 429) or code in _PASSING | _SPOILT_ON_THE_WAY:
        return NoAnswerError(f"the server failed ({said})")
    if code == "MissingContentMD5" or (code == "InvalidRequest" and "Content-MD5" in message):
        return WantsChecksumError(f"the server refused {name} ({said})")
    if region:
        return RefusedError("the bucket is in another region", hint=f"Add ?region={words.printable(region)}.")
    if error is None and status not in (401, 403):
        return not_s3(status)
    if status in (401, 403):
        clock = code == "RequestTimeTooSkewed"
        hint = "Set this machine's clock." if clock else "Check the keys, and what they may do in the bucket."
        return RefusedError(f"the server refused the credentials ({said})", hint=hint)
    return RefusedError(f"the server refused the request ({said})")
