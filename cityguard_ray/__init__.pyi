# The exports. `__init__.py` reads this file, and imports each when it is first used.
from .adaptation.config import AdaptConfig as AdaptConfig, load_adapt_config as load_adapt_config
from .adaptation.job import AdaptResult as AdaptResult, adapt as adapt
from .adaptation.linking import Linked as Linked, link as link
from .data.cameras import Camera as Camera, CameraMap as CameraMap
from .data.embeddings import Embeddings as Embeddings
from .data.imaging.images import ImageError as ImageError
from .data.load import load_data as load_data
from .data.manifest import Manifest as Manifest, Skipped as Skipped
from .data.readers.boxes import BoxOptions as BoxOptions
from .data.writing import write_manifest as write_manifest
from .errors import (
    BudgetError as BudgetError,
    CityGuardError as CityGuardError,
    ConflictError as ConflictError,
    InputError as InputError,
    NotFoundError as NotFoundError,
    TooLargeError as TooLargeError,
)
from .evaluation.job import (
    EvaluationResult as EvaluationResult,
    RetrievalScores as RetrievalScores,
    Scores as Scores,
    accuracy_by_epsilon as accuracy_by_epsilon,
    compare as compare,
    evaluate_embeddings as evaluate_embeddings,
    evaluate_model as evaluate_model,
)
from .evaluation.retrieval import Evaluation as Evaluation, evaluate as evaluate
from .federated.config import (
    FederationConfig as FederationConfig,
    load_federation_config as load_federation_config,
)
from .federated.job import FederationResult as FederationResult, federate as federate
from .gallery.config import GalleryConfig as GalleryConfig, Policy as Policy
from .gallery.documents import (
    Access as Access,
    Disclosure as Disclosure,
    Erasure as Erasure,
    Flow as Flow,
    FlowReply as FlowReply,
    HeldTrack as HeldTrack,
    Receipt as Receipt,
    StoredTrack as StoredTrack,
)
from .gallery.governance.keys import create_key as create_key
from .gallery.store.databases import StoreUnavailableError as StoreUnavailableError
from .gallery.store.secrets.vault import DamageError as DamageError
from .gallery.upkeep.restore import restore as restore
from .inference.encoder import Encoder as Encoder
from .inference.export import export_model as export_model
from .inference.importing import import_model as import_model
from .inference.runtimes import Exported as Exported
from .ingest.add import Ingested as Ingested, add_data as add_data, add_embeddings as add_embeddings
from .ingest.add_recordings import add_recordings as add_recordings
from .ingest.provision import open_encoder as open_encoder
from .ingest.recordings import (
    Recording as Recording,
    Recordings as Recordings,
    VideoOptions as VideoOptions,
    find_recordings as find_recordings,
)
from .ingest.tracked import Tracked as Tracked, load_tracks as load_tracks, track as track
from .ingest.tracking.config import TrackingConfig as TrackingConfig
from .ingest.watching.job import watch as watch
from .library.gallery import Gallery as Gallery, create_gallery as create_gallery
from .library.replies import (
    BudgetReply as BudgetReply,
    Candidate as Candidate,
    EmbedReply as EmbedReply,
    EraseReply as EraseReply,
    Match as Match,
    RecordReply as RecordReply,
    SearchReply as SearchReply,
    SubjectReply as SubjectReply,
)
from .model.backbones.custom import ModuleSource as ModuleSource
from .model.card import ModelCard as ModelCard
from .model.downloads import WeightsUnavailableError as WeightsUnavailableError
from .model.folder import Model as Model, load_model as load_model
from .privacy.accounting import calibrate_sigma as calibrate_sigma
from .progress import Progress as Progress
from .reports.page import write_report as write_report
from .runtime.storage import Location as Location
from .serving.client import Client as Client
from .serving.server import running as running
from .sweeps.job import sweep as sweep
from .sweeps.space import Space as Space, load_space as load_space
from .training.audit import audit_privacy as audit_privacy
from .training.config import TrainConfig as TrainConfig, load_config as load_config
from .training.loop import DivergedError as DivergedError
from .training.runs.history import Callback as Callback, Epoch as Epoch
from .training.runs.job import TrainResult as TrainResult, train as train
from .training.step.objective import Batch as Batch, Loss as Loss

__version__: str
