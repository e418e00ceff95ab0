"""Prompts are learned through these frozen image and text towers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.config import IMAGENET_MEAN, IMAGENET_STD
from cityguard_ray.model.downloads import WeightsUnavailableError
from cityguard_ray.settings import Settings

_BEFORE, _AFTER = "a photo of a", "person."
_FIRST_LEARNED = 1 + len(_BEFORE.split())  # After the start token; each of these words is a token.


class TowerConfig(Settings):
    kind: Literal["clip", "stand-in"] = "clip"
    clip: str = Field("ViT-B-16-quickgelu", description="An open_clip name, or local-dir:FOLDER")
    weights: str = Field("openai", description="Its pretrained tag, or a local file")
    image: str = Field("facebook/dinov2-small", description="The stand-in's; a name or a folder")
    text: str = Field("sentence-transformers/all-MiniLM-L6-v2", description="Likewise")
    height: int = Field(256, ge=32, le=1024)
    width: int = Field(128, ge=16, le=1024)

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class Towers(nn.Module, ABC):
    """Both towers end in `dim` values. `template` holds the embedded words of the prompt."""

    dim: int
    template: Tensor
    mean: Tensor
    std: Tensor

    def embed_images(self, images: Tensor) -> Tensor:
        """Embed (B, 3, H, W) in [0, 1] as (B, dim)."""
        return self._see((images - self.mean) / self.std)

    def embed_prompts(self, prompts: Tensor) -> Tensor:
        """Embed learned tokens (N, L, width), set into "a photo of a … person.", as (N, dim)."""
        words = self.template.expand(len(prompts), -1, -1)
        after = _FIRST_LEARNED + prompts.shape[1]
        return self._read(torch.cat([words[:, :_FIRST_LEARNED], prompts, words[:, after:]], dim=1))

    def _keep(self, template: Tensor, mean: Sequence[float], std: Sequence[float]) -> None:
        self.register_buffer("template", template.detach())
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    @abstractmethod
    def _see(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def _read(self, words: Tensor) -> Tensor: ...


class ClipTowers(Towers):
    def __init__(self, config: TowerConfig, sentence: str) -> None:
        import open_clip

        super().__init__()
        self.clip: Any = open_clip.create_model(
            config.clip,
            pretrained=None if ":" in config.clip else config.weights,
            require_pretrained=True,  # Otherwise missing weights are a warning, and stay random.
            force_image_size=config.size,
        )
        if not isinstance(self.clip, open_clip.CLIP) or self.clip.text_pool_type != "argmax":
            raise InputError(f"{config.clip} lacks CLIP's own text tower. Choose another model.")
        self.dim = self.clip.embed_dim
        tokens = open_clip.tokenize(sentence)[0]
        colours = self.clip.visual.preprocess_cfg
        words = self.clip.token_embedding(tokens[: tokens.argmax() + 1])
        self._keep(words, colours["mean"], colours["std"])

    def _see(self, images: Tensor) -> Tensor:
        return self.clip.encode_image(images)

    def _read(self, words: Tensor) -> Tensor:
        """Attention is causal, so the padding after the end token changes nothing, and is cut."""
        clip, length = self.clip, words.shape[1]
        states = clip.transformer(
            words + clip.positional_embedding[:length], attn_mask=clip.attn_mask[:length, :length]
        )
        end, projection = clip.ln_final(states[:, -1]), clip.text_projection
        return projection(end) if isinstance(projection, nn.Linear) else end @ projection


class StandInTowers(Towers):
    """Two encoders of one width, which were trained apart, stand in where CLIP cannot be had.

    They share no space, so the prompts must do all of the aligning, and language lends no prior.
    """

    def __init__(self, config: TowerConfig, sentence: str) -> None:
        try:
            from transformers import AutoModel, AutoTokenizer, logging
        except ImportError:
            raise InputError(
                "The stand-in towers need transformers. Install CityGuard's `transformers` extra."
            ) from None

        super().__init__()
        logging.disable_progress_bar()
        self.image, self.text = map(AutoModel.from_pretrained, (config.image, config.text))
        self.dim = self.text.config.hidden_size
        if self.image.config.hidden_size != self.dim:
            raise InputError(f"{config.image} and {config.text} differ in width. Choose others.")
        tokens = torch.tensor(AutoTokenizer.from_pretrained(config.text)(sentence)["input_ids"])
        words = self.text.get_input_embeddings()(tokens)
        self._keep(words, IMAGENET_MEAN, IMAGENET_STD)

    def _see(self, images: Tensor) -> Tensor:
        return self.image(pixel_values=images).last_hidden_state.mean(dim=1)

    def _read(self, words: Tensor) -> Tensor:
        return self.text(inputs_embeds=words).last_hidden_state.mean(dim=1)


def load_towers(config: TowerConfig, tokens: int) -> Towers:
    """Load pretrained towers for so many learned tokens. They are never random."""
    kind = ClipTowers if config.kind == "clip" else StandInTowers
    try:
        towers = kind(config, " ".join([_BEFORE, *"X" * tokens, _AFTER]))
    except InputError:
        raise
    except Exception as error:  # Hubs fail with errors of many unrelated types.
        raise WeightsUnavailableError(
            f"Cannot get the pretrained {config.kind} towers ({type(error).__name__})."
        ) from error
    return towers.requires_grad_(False).eval()
