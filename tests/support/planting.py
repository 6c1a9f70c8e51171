"""Windows planted wrong in a lake, to see whether the audit finds them."""

from switchpoint.schemas.tables.labels import LABELS
from switchpoint.stages.auditing.ranking import audit
from switchpoint.storage.database import fetch


def planted_in_top(project, honest, chance, share=0.1, top=0.2):
    """Move `share` of a teacher version's windows to places that they do not overlap.

    The result is stored as a new version. Returns how many of the moved ones lie in the `top` of
    the ranking, how many were moved, and the number of windows.
    """
    query = """
        SELECT l.* EXCLUDE (stored_at), checkpoints - shift AS highest, 1 - shift AS lowest
        FROM stored_labels l JOIN rescued_pairs USING (cheap_key)
        WHERE teacher_version = ? ORDER BY l.task_id"""
    labels = fetch(project.connect(), query, [honest])
    places = {
        row["task_id"]: _elsewhere(row, row.pop("lowest"), row.pop("highest")) for row in labels
    }
    moved = chance.sample([task for task in places if places[task]], round(share * len(labels)))
    version = f"planted-{chance.getrandbits(32)}"
    for row in labels:
        row |= {"key": f"{row['key']}/{version}", "teacher_version": version}
        if row["task_id"] in moved:
            row["first_step"], row["last_step"] = chance.choice(places[row["task_id"]])
    project.lake.append(LABELS, labels)
    project.update_setup(teacher_version=version)
    suspects = audit(project).suspects
    found = sum(suspect.task_id in moved for suspect in suspects[: int(top * len(suspects))])
    return found, len(moved), len(suspects)


def _elsewhere(label, lowest, highest):
    """Every window of the same width that shares no step with the label's."""
    if label["status"] != "ok":
        return []
    first, last = label["first_step"], label["last_step"]
    starts = range(lowest, highest - (last - first) + 1)
    return [(s, s + last - first) for s in starts if s > last or s + last - first < first]
