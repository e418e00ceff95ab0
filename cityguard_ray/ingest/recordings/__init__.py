"""Find the recordings to read, in one video, a table of them, or a recorder's folder."""

from cityguard_ray.ingest.recordings.finding import Recordings, find_recordings
from cityguard_ray.ingest.recordings.recording import Recording, VideoOptions, kept_open

__all__ = ["Recording", "Recordings", "VideoOptions", "find_recordings", "kept_open"]
