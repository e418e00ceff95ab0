"""Other libraries' parameter names, as this package's backbones have them."""

import re

from torch import Tensor

# torchreid's first OSNet letters its streams, and keeps each transition inside its stage.
_OSNET = (
    (r"\.conv2a\.", r".conv2.0.layers.0."),
    (r"\.conv2b\.", r".conv2.1.layers."),
    (r"\.conv2c\.", r".conv2.2.layers."),
    (r"\.conv2d\.", r".conv2.3.layers."),
    (r"^conv([23])\.2\.0\.", r"pool\1.0."),
)


def osnet_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    for pattern, replacement in _OSNET:
        weights = {re.sub(pattern, replacement, name): t for name, t in weights.items()}
    return weights
