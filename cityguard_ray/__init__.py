"""CityGuard re-identifies people across cameras, and stores only noised vectors. It runs on Ray."""

import lazy_loader

__version__ = "0.2.0"

# Importing the package must not import torch or Ray. The exports are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
