"""The address of a lake on S3-compatible storage, and the local folder that serves it."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pyarrow.fs

from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import digest

KEYS_HINT = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile in ~/.aws."
_OPTIONS = ("endpoint_override", "scheme", "region")  # as in pyarrow's own addresses
_ATTEMPTS = 6


class Bucket(NamedTuple):
    fs: Any
    base: str  # bucket/prefix
    work: Path  # on this machine: the journal, the lock and copies of the lake's files


def open_bucket(address: str) -> Bucket:
    """`s3://bucket/prefix?option=...`, with keys from where the AWS tools keep them."""
    parts = urlsplit(address)
    options = dict(parse_qsl(parts.query))
    if "@" in address:  # the address is not repeated, as it seems to hold a key
        raise UserError("lake: keys stay out of files; set AWS_ACCESS_KEY_ID and its secret")
    if parts.scheme.lower() != "s3" or not parts.netloc:
        raise UserError("lake: expected a folder or an address such as s3://bucket/prefix")
    if unknown := options.keys() - _OPTIONS:
        raise UserError(f"lake: {min(unknown)} is not one of {', '.join(_OPTIONS)}")
    endpoint = options.get("endpoint_override") or _env("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    # Otherwise the AWS SDK asks 169.254.169.254 for a region and keys. EC2 roles set it to false.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    fs = pyarrow.fs.S3FileSystem(
        region=options.get("region") or _env("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1",
        endpoint_override=endpoint,
        scheme=options.get("scheme"),
        allow_delayed_open=True,  # a small file is then one request
        connect_timeout=10,
        request_timeout=60,
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
    )
    base = f"{parts.netloc}/{parts.path.strip('/')}".rstrip("/")
    # Not a cache folder: the journal holds replies that are paid for and nowhere else yet.
    state = Path(_env("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    server = (endpoint or "").rpartition("://")[2].rstrip("/")
    return Bucket(fs, base, state / "switchpoint" / digest(server, base))


def _env(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)
