"""Training sets in the lake: snapshots/<id>/ holds records.parquet and manifest.json."""

import pyarrow as pa
import pyarrow.parquet as pq

from switchpoint.schemas.errors import UserError
from switchpoint.schemas.training import Manifest
from switchpoint.storage.lake import Lake

CURRENT = "snapshots/CURRENT"


def save(lake: Lake, manifest: Manifest, records: pa.Table) -> bool:
    """Make this snapshot the current one, and say whether it is new. No file is ever rewritten."""
    folder = f"snapshots/{manifest.id}"
    if restored := not lake.exists(f"{folder}/records.parquet"):
        with lake.publishing(f"{folder}/records.parquet") as stream:
            pq.write_table(records, stream, compression="zstd")
    if new := not lake.exists(f"{folder}/manifest.json"):
        lake.write(f"{folder}/manifest.json", manifest.model_dump_json(indent=2).encode())
    if restored or current_id(lake) != manifest.id:
        lake.write(CURRENT, manifest.id.encode())
        lake.publish_views()
    return new


def current_id(lake: Lake) -> str | None:
    text = lake.read(CURRENT)
    return text.decode().strip() if text else None


def manifests(lake: Lake) -> list[Manifest]:
    """Every snapshot, the one with the oldest inputs first."""
    names = [name for name in lake.names("snapshots") if name.isalnum() and name != "CURRENT"]
    found = [manifest for name in names if (manifest := _manifest(lake, name))]
    return sorted(found, key=lambda manifest: (manifest.as_of, manifest.id))


def find(lake: Lake, name: str) -> Manifest:
    """The snapshot with this id, or the only one whose id starts so. `current` works too."""
    wanted = current_id(lake) if name.lower() == "current" else name.lower()
    ids = [found for found in lake.names("snapshots") if wanted and found.startswith(wanted)]
    if len(ids) != 1 or (manifest := _manifest(lake, ids[0])) is None:
        cause = "several snapshots start with" if len(ids) > 1 else "there is no snapshot"
        raise UserError(f"{lake}: {cause} {name!r}; `switchpoint records --list` shows them")
    return manifest


def read(lake: Lake, manifest: Manifest) -> pa.Table:
    name = f"snapshots/{manifest.id}/records.parquet"
    try:
        return pq.ParquetFile(pa.BufferReader(lake.read(name) or b"")).read()
    except (pa.ArrowException, OSError):
        raise UserError(
            f"{lake.path(name)} is missing or damaged; remove it if it is there, and run "
            f"`switchpoint records --rebuild {manifest.id}`"
        ) from None


def _manifest(lake: Lake, snapshot: str) -> Manifest | None:
    name = f"snapshots/{snapshot}/manifest.json"
    text = lake.read(name)
    try:
        return Manifest.model_validate_json(text) if text else None
    except ValueError:
        raise UserError(f"{lake.path(name)}: this is not a snapshot's manifest") from None
