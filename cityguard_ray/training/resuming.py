"""Whether a job may use its folder. Asking imports no torch."""

from pathlib import Path

from cityguard_ray.files import require_free


def require_new_or_resumed(folder: Path, started: bool, resume: bool) -> None:
    """Refuse a folder that holds anything, unless its job was started and is to be resumed."""
    if not (resume and started):
        remedy = "Pass `resume=True` to continue it, or choose" if started else "Choose"
        require_free(folder, f"{remedy} another `out=...`.")
