"""Large immutable values, kept outside the database: in a folder, or in S3."""

from pathlib import Path

from moorage_chassis.blobs.folder import FolderShelf
from moorage_chassis.blobs.shelf import BlobMissing, Shelf
from moorage_chassis.blobs.store import BlobStore

__all__ = ["BlobMissing", "BlobStore", "Shelf", "open_shelf"]


def open_shelf(place: str | Path, s3_endpoint: str = "") -> Shelf:
    """`place` is a folder, or `s3://BUCKET/PREFIX`. Nothing there is touched until the shelf is used."""
    if not str(place).startswith("s3://"):
        return FolderShelf(Path(place))
    from moorage_chassis.blobs.s3 import S3Shelf  # boto3 is slow to load, and large

    bucket, _, prefix = str(place).removeprefix("s3://").partition("/")
    return S3Shelf(bucket, prefix, s3_endpoint)
