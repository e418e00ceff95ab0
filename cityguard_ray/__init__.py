"""CityGuard: privacy-preserving person re-identification on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING

# Loaded on first use, so that importing the package does not import torch or Ray. A new export
# goes here and among the imports below, which only a type checker reads.
_EXPORTS = {
    "adaptation.config": "AdaptConfig load_adapt_config",
    "adaptation.job": "AdaptResult adapt",
    "adaptation.linking": "Linked link",
    "data.cameras": "Camera CameraMap",
    "data.embeddings": "Embeddings",
    "data.images": "ImageError",
    "data.load": "load_data",
    "data.manifest": "Manifest Skipped",
    "data.readers.boxes": "BoxOptions",
    "data.writing": "write_manifest",
    "errors": "BudgetError CityGuardError ConflictError InputError NotFoundError TooLargeError",
    "evaluation.job": "EvaluationResult RetrievalScores Scores evaluate_embeddings evaluate_model",
    "evaluation.retrieval": "Evaluation evaluate",
    "federated.config": "FederationConfig load_federation_config",
    "federated.job": "FederationResult federate",
    "gallery.config": "GalleryConfig Policy",
    "gallery.documents": "Access Disclosure Erasure Flow FlowReply HeldTrack Receipt StoredTrack",
    "gallery.governance.keys": "create_key",
    "gallery.store.databases": "StoreUnavailableError",
    "gallery.store.vault": "DamageError",
    "inference.encoder": "Encoder",
    "inference.export": "export_model",
    "inference.importing": "import_model",
    "inference.runtimes": "Exported",
    "ingest.add": "Ingested add_data add_embeddings",
    "ingest.add_recordings": "add_recordings",
    "ingest.provision": "open_encoder",
    "ingest.recordings": "Recording Recordings VideoOptions find_recordings",
    "ingest.tracked": "Tracked load_tracks track",
    "ingest.tracking.config": "TrackingConfig",
    "ingest.watching.job": "watch",
    "library.gallery": "Gallery create_gallery",
    "model.downloads": "WeightsUnavailableError",
    "model.backbones.custom": "ModuleSource",
    "model.card": "ModelCard",
    "model.folder": "Model load_model",
    "progress": "Progress",
    "serving.client": "Client",
    "library.replies": "BudgetReply Candidate EmbedReply EraseReply Match RecordReply SearchReply "
    "SubjectReply",
    "serving.server": "running",
    "sweeps.job": "sweep",
    "sweeps.space": "Space load_space",
    "training.config": "TrainConfig load_config",
    "training.history": "Callback Epoch",
    "training.job": "TrainResult train",
    "training.loop": "DivergedError",
    "training.objective": "Batch Loss",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if TYPE_CHECKING:
    from cityguard_ray.adaptation.config import AdaptConfig as AdaptConfig
    from cityguard_ray.adaptation.config import load_adapt_config as load_adapt_config
    from cityguard_ray.adaptation.job import AdaptResult as AdaptResult
    from cityguard_ray.adaptation.job import adapt as adapt
    from cityguard_ray.adaptation.linking import Linked as Linked
    from cityguard_ray.adaptation.linking import link as link
    from cityguard_ray.data.cameras import Camera as Camera
    from cityguard_ray.data.cameras import CameraMap as CameraMap
    from cityguard_ray.data.embeddings import Embeddings as Embeddings
    from cityguard_ray.data.images import ImageError as ImageError
    from cityguard_ray.data.load import load_data as load_data
    from cityguard_ray.data.manifest import Manifest as Manifest
    from cityguard_ray.data.manifest import Skipped as Skipped
    from cityguard_ray.data.readers.boxes import BoxOptions as BoxOptions
    from cityguard_ray.data.writing import write_manifest as write_manifest
    from cityguard_ray.errors import BudgetError as BudgetError
    from cityguard_ray.errors import CityGuardError as CityGuardError
    from cityguard_ray.errors import ConflictError as ConflictError
    from cityguard_ray.errors import InputError as InputError
    from cityguard_ray.errors import NotFoundError as NotFoundError
    from cityguard_ray.errors import TooLargeError as TooLargeError
    from cityguard_ray.evaluation.job import EvaluationResult as EvaluationResult
    from cityguard_ray.evaluation.job import RetrievalScores as RetrievalScores
    from cityguard_ray.evaluation.job import Scores as Scores
    from cityguard_ray.evaluation.job import evaluate_embeddings as evaluate_embeddings
    from cityguard_ray.evaluation.job import evaluate_model as evaluate_model
    from cityguard_ray.evaluation.retrieval import Evaluation as Evaluation
    from cityguard_ray.evaluation.retrieval import evaluate as evaluate
    from cityguard_ray.federated.config import FederationConfig as FederationConfig
    from cityguard_ray.federated.config import load_federation_config as load_federation_config
    from cityguard_ray.federated.job import FederationResult as FederationResult
    from cityguard_ray.federated.job import federate as federate
    from cityguard_ray.gallery.config import GalleryConfig as GalleryConfig
    from cityguard_ray.gallery.config import Policy as Policy
    from cityguard_ray.gallery.documents import Access as Access
    from cityguard_ray.gallery.documents import Disclosure as Disclosure
    from cityguard_ray.gallery.documents import Erasure as Erasure
    from cityguard_ray.gallery.documents import Flow as Flow
    from cityguard_ray.gallery.documents import FlowReply as FlowReply
    from cityguard_ray.gallery.documents import HeldTrack as HeldTrack
    from cityguard_ray.gallery.documents import Receipt as Receipt
    from cityguard_ray.gallery.documents import StoredTrack as StoredTrack
    from cityguard_ray.gallery.governance.keys import create_key as create_key
    from cityguard_ray.gallery.store.databases import StoreUnavailableError as StoreUnavailableError
    from cityguard_ray.gallery.store.vault import DamageError as DamageError
    from cityguard_ray.inference.encoder import Encoder as Encoder
    from cityguard_ray.inference.export import export_model as export_model
    from cityguard_ray.inference.importing import import_model as import_model
    from cityguard_ray.inference.runtimes import Exported as Exported
    from cityguard_ray.ingest.add import Ingested as Ingested
    from cityguard_ray.ingest.add import add_data as add_data
    from cityguard_ray.ingest.add import add_embeddings as add_embeddings
    from cityguard_ray.ingest.add_recordings import add_recordings as add_recordings
    from cityguard_ray.ingest.provision import open_encoder as open_encoder
    from cityguard_ray.ingest.recordings import Recording as Recording
    from cityguard_ray.ingest.recordings import Recordings as Recordings
    from cityguard_ray.ingest.recordings import VideoOptions as VideoOptions
    from cityguard_ray.ingest.recordings import find_recordings as find_recordings
    from cityguard_ray.ingest.tracked import Tracked as Tracked
    from cityguard_ray.ingest.tracked import load_tracks as load_tracks
    from cityguard_ray.ingest.tracked import track as track
    from cityguard_ray.ingest.tracking.config import TrackingConfig as TrackingConfig
    from cityguard_ray.ingest.watching.job import watch as watch
    from cityguard_ray.library.gallery import Gallery as Gallery
    from cityguard_ray.library.gallery import create_gallery as create_gallery
    from cityguard_ray.library.replies import BudgetReply as BudgetReply
    from cityguard_ray.library.replies import Candidate as Candidate
    from cityguard_ray.library.replies import EmbedReply as EmbedReply
    from cityguard_ray.library.replies import EraseReply as EraseReply
    from cityguard_ray.library.replies import Match as Match
    from cityguard_ray.library.replies import RecordReply as RecordReply
    from cityguard_ray.library.replies import SearchReply as SearchReply
    from cityguard_ray.library.replies import SubjectReply as SubjectReply
    from cityguard_ray.model.backbones.custom import ModuleSource as ModuleSource
    from cityguard_ray.model.card import ModelCard as ModelCard
    from cityguard_ray.model.downloads import (
        WeightsUnavailableError as WeightsUnavailableError,
    )
    from cityguard_ray.model.folder import Model as Model
    from cityguard_ray.model.folder import load_model as load_model
    from cityguard_ray.progress import Progress as Progress
    from cityguard_ray.serving.client import Client as Client
    from cityguard_ray.serving.server import running as running
    from cityguard_ray.sweeps.job import sweep as sweep
    from cityguard_ray.sweeps.space import Space as Space
    from cityguard_ray.sweeps.space import load_space as load_space
    from cityguard_ray.training.config import TrainConfig as TrainConfig
    from cityguard_ray.training.config import load_config as load_config
    from cityguard_ray.training.history import Callback as Callback
    from cityguard_ray.training.history import Epoch as Epoch
    from cityguard_ray.training.job import TrainResult as TrainResult
    from cityguard_ray.training.job import train as train
    from cityguard_ray.training.loop import DivergedError as DivergedError
    from cityguard_ray.training.objective import Batch as Batch
    from cityguard_ray.training.objective import Loss as Loss
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
