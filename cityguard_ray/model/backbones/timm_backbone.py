"""Use any model in timm's registry as a backbone, named `timm:NAME`."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.backbone import WITHOUT_HUB, weights_file
from cityguard_ray.model.backbones.config import BackboneConfig
from cityguard_ray.model.backbones.weights import load_fully, read_weights
from cityguard_ray.model.downloads import WeightsUnavailableError


class TimmBackbone(nn.Module):
    """This works as `Backbone`. A model whose stages timm does not expose gives one map twice."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: BackboneConfig, size: tuple[int, int], download: bool) -> None:
        from timm.data import resolve_model_data_config

        super().__init__()
        self.config, self.size, published = config, size, config.timm_weights()
        try:
            self.trunk = self._create(pretrained=False)
            statistics = resolve_model_data_config(self.trunk)
            for name in ("mean", "std"):
                self.register_buffer(name, torch.tensor(statistics[name]).float().view(1, 3, 1, 1))
            with torch.no_grad():
                blank = torch.zeros(1, 3, *size)
                self.indices = self.eval()._last_stages(blank)
                self.channels = [maps.shape[1] for maps in self(blank)]
        except InputError:
            raise
        except Exception as error:  # Each architecture refuses a size in its own way.
            _, height, width = published.input_size
            raise InputError(
                f"{config.name} fails on images of {size[0]}×{size[1]} ({error}). It was made for "
                f"model.height={height} and model.width={width}."
            ) from error
        if download and (file := weights_file(config)):
            self._load(file)
        elif download:
            try:
                self.trunk = self._create(pretrained=True)
            except Exception as error:  # Hubs fail with errors of many unrelated types.
                cause = type(error).__name__ if published.has_weights else "timm has none"
                raise WeightsUnavailableError(
                    f"Cannot get pretrained weights for {config.name} ({cause}). {WITHOUT_HUB}"
                ) from error
        self.train()

    def _create(self, pretrained: bool) -> Any:
        import timm

        fixed = self.config.timm_weights().fixed_input_size
        sized: dict[str, Any] = {"img_size": self.size} if fixed else {}
        return timm.create_model(self.config.timm_name, pretrained, num_classes=0, **sized)

    def _last_stages(self, images: Tensor) -> list[int]:
        if not hasattr(self.trunk, "forward_intermediates"):
            return []
        stages = len(self.trunk.forward_intermediates(images, intermediates_only=True))
        if self.config.drop_stages >= stages:
            raise InputError(f"{self.config.name} can drop at most {stages - 1} stages.")
        return list(range(stages - self.config.drop_stages))[-2:]

    def _load(self, file: Path) -> None:
        """Load without timm's loader, which passes over missing weights once the head is gone."""
        weights, source = read_weights(file), f"For {self.config.name}, {file}"
        remedy = "Set model.backbone to the architecture that it was saved from."
        # Where an architecture has this function, it resizes the position tables.
        if convert := getattr(inspect.getmodule(self.trunk), "checkpoint_filter_fn", None):
            try:
                weights = convert(weights, self.trunk)
            except Exception as error:  # These converters assume their own architecture.
                raise InputError(f"{source} does not fit: {error}. {remedy}") from error
        named = self.trunk.pretrained_cfg.get("classifier") or ()
        heads = tuple(f"{head}." for head in ([named] if isinstance(named, str) else named))
        kept = {name: tensor for name, tensor in weights.items() if not name.startswith(heads)}
        load_fully(self.trunk, kept, source, remedy)

    def early_stages(self) -> tuple[list[nn.Module], tuple[int, ...]]:
        """They are not known."""
        return [], ()

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.std
        if self.indices:
            maps = self.trunk.forward_intermediates(
                images, indices=self.indices, norm=True, stop_early=True, intermediates_only=True
            )
            return [maps[0], maps[-1]]
        last = self.trunk.forward_features(images)
        if not (isinstance(last, Tensor) and last.ndim == 4):  # Tokens, which only it can pool.
            last = self.trunk.forward_head(last)[..., None, None]
        elif getattr(self.trunk, "output_fmt", None) == "NHWC":
            last = last.permute(0, 3, 1, 2)
        return [last, last]
