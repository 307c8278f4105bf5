"""The training loop, for any backbone and any head."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sgg_backbone.data import Scenes
from sgg_backbone.data.batches import Batch, Batcher
from sgg_backbone.models import Backbone, DivergedError
from sgg_backbone.nn import distributed
from sgg_backbone.nn.losses import class_weights
from sgg_backbone.nn.precision import Precision, autocast
from sgg_backbone.nn.seeds import seeded

# What a seed is used for, so that the streams are independent.
_ORDER, _STEP = 0, 1


class Recipe(BaseModel):
    """How to train.

    Attributes:
        epochs: Passes over the images that have relations. If None, `DEFAULT_EPOCHS`, but within
            `STEP_RANGE`: small data needs more passes, and huge data fewer.
        steps: The length of training in steps, where ``epochs`` is None.
        batch_size: Images in a step, over all processes.
        optimizer: AdamW, or SGD with ``momentum``.
        schedule: "cosine" warms up over the first twentieth of the steps, then falls to 0.
            "step" falls to a tenth after five eighths of them, as in T-CAR.
        clip_norm: The largest norm of the whole gradient.
        loss: Plain cross-entropy, or weighted by inverse frequency up to ``max_weight_ratio``.
        background_ratio: Unannotated pairs drawn for each annotation.
        background_weight: Their weight in the loss, where the average annotation has 1.
        validations: How many times to validate and save a checkpoint, evenly spaced.
        precision: Of the matrix products in a training step. Validation is in float32.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    epochs: int | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, gt=0)
    batch_size: int = Field(default=32, gt=0)
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=3e-3, gt=0)
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    weight_decay: float = Field(default=0.5, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    clip_norm: float = Field(default=5.0, gt=0)
    loss: Literal["plain", "weighted"] = "plain"
    max_weight_ratio: float = Field(default=46.0, ge=1)
    background_ratio: float = Field(default=2.0, ge=0)
    background_weight: float = Field(default=1.0, ge=0)
    validations: int = Field(default=6, gt=0, le=1000)
    precision: Precision = "float32"


DEFAULT_EPOCHS = 30
STEP_RANGE = (500, 10_000)


class Trainer:
    """Trains ``model`` on ``scenes``, one mini-batch a step.

    A step's random numbers depend only on ``seed`` and the step's number. A checkpoint of the
    weights, the optimiser's state and that number therefore resumes training exactly. Torch's
    global generator is left unchanged.

    In distributed training, each process takes a part of every batch. A step then equals that of
    one process on the whole batch, apart from rounding and dropout masks.

    Attributes:
        step: Steps taken so far.
        total_steps: Steps in all; 0 for a model with nothing to learn.
    """

    def __init__(
        self,
        model: Backbone,
        scenes: Scenes,
        recipe: Recipe,
        *,
        num_predicates: int,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self._images = _learnable_images(scenes)
        self.model, self.recipe, self.seed = model.to(device), recipe, seed
        self._device = torch.device(device)
        self._batcher = Batcher(scenes, unions=model.union_features > 0)
        self._class_weights = class_weights(
            np.bincount(scenes.relations[:, 2], minlength=num_predicates + 1),
            max_ratio=recipe.max_weight_ratio if recipe.loss == "weighted" else 1,
            background=recipe.background_weight,
        ).to(device)
        model.prepare(scenes)

        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._optimizer = _optimizer(self._parameters, recipe)
        self.steps_per_epoch = math.ceil(len(self._images) / recipe.batch_size)
        self.step = 0
        self._scaler = torch.amp.GradScaler(
            self._device.type, enabled=recipe.precision == "float16"
        )
        self._objective: nn.Module = _Objective(model)
        if self._parameters and (processes := distributed.world_size()) > 1:
            if (smallest := len(self._images) // self.steps_per_epoch) < processes:
                raise ValueError(
                    f"Each of {processes} processes needs an image in every step, but a batch can "
                    f"have {smallest}. Raise the batch size, or use fewer processes."
                )
            # A model whose buffers change in training must synchronise them itself.
            self._objective = DistributedDataParallel(self._objective, forward_sync_buffers=False)
        if not self._parameters:
            self.total_steps = 0
        elif recipe.epochs is None:
            usual = int(np.clip(DEFAULT_EPOCHS * self.steps_per_epoch, *STEP_RANGE))
            self.total_steps = recipe.steps or usual
        else:
            self.total_steps = recipe.epochs * self.steps_per_epoch

    @property
    def validation_steps(self) -> list[int]:
        """The steps after which to validate. The last is `total_steps`."""
        count = self.recipe.validations
        return sorted({math.ceil(self.total_steps * (i + 1) / count) for i in range(count)})

    def train_until(self, step: int) -> Iterator[float]:
        """Take steps until ``step`` are done in all, and yield the loss of each."""
        self.model.train()
        while self.step < step:
            rng = np.random.default_rng([self.seed, _STEP, self.step])
            with seeded(int(rng.integers(2**63)) + distributed.rank(), self._device):
                loss = self._take_step(rng)
            self.step += 1
            yield loss

    def _take_step(self, rng: np.random.Generator) -> float:
        epoch, place = divmod(self.step, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, _ORDER, epoch]).permutation(self._images)
        # Striding gives batches of even size, where slicing could leave a last one of one image.
        images = order[place :: self.steps_per_epoch]
        part = distributed.share_of(len(images))
        batch = self._batcher.sample(
            images, self.recipe.background_ratio, rng, self.model.context_pairs, part
        ).to(self._device)

        self._optimizer.zero_grad()
        with autocast(self.recipe.precision, self._device):
            loss = self._objective(batch, self._class_weights)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self.recipe.clip_norm, foreach=True)
        loss = distributed.gathered(loss[None]).mean()
        # In float16 a gradient overflows now and then. The scaler skips that step, and adapts.
        if not (loss if self._scaler.is_enabled() else loss + norm).isfinite():
            raise DivergedError(f"The loss or its gradient is not finite at step {self.step + 1}.")
        for group in self._optimizer.param_groups:
            group["lr"] = self._learning_rate()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss.item()

    def _learning_rate(self) -> float:
        if self.recipe.schedule == "constant":
            return self.recipe.learning_rate
        if self.recipe.schedule == "step":
            return self.recipe.learning_rate * (1 if 8 * self.step < 5 * self.total_steps else 0.1)
        warm_up = min(1, 20 * (self.step + 1) / self.total_steps)
        decay = (1 + math.cos(math.pi * self.step / self.total_steps)) / 2
        return self.recipe.learning_rate * warm_up * decay

    def state_dict(self) -> dict[str, Tensor]:
        """Return the whole state as named tensors, which safetensors can store."""
        state = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        for name, value in self._scaler.state_dict().items():
            state[f"scaler/{name}"] = torch.as_tensor(np.asarray(value))
        return state | {"step": torch.tensor(self.step)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Resume from a `state_dict`."""
        weights, scaler = {}, {}
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            match key.split("/"):
                case ["model", name]:
                    weights[name] = value
                case ["optimizer", index, name]:
                    moments.setdefault(int(index), {})[name] = value
                case ["scaler", name]:
                    scaler[name] = value.item()
        self.model.load_state_dict(weights)
        self._scaler.load_state_dict(scaler)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.step = int(state["step"])


class _Objective(nn.Module):
    """A model's loss as a forward pass, since DistributedDataParallel hooks only into that."""

    def __init__(self, model: Backbone) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, class_weights: Tensor) -> Tensor:
        return self.model.loss(batch, class_weights)


def _learnable_images(scenes: Scenes) -> NDArray[np.int64]:
    """Return the images with a relation between two different boxes; there must be one."""
    owners = np.repeat(np.arange(len(scenes)), scenes.relation_counts)
    images = np.unique(owners[scenes.relations[:, 0] != scenes.relations[:, 1]])
    if not len(images):
        raise ValueError(
            f"Training needs relations between two different boxes, but the {len(scenes)} "
            "training images have none."
        )
    return images


def _optimizer(parameters: list[torch.nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    # Only matrices decay: pulling a bias or a circuit's angle towards 0 simplifies nothing.
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim == 2], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.ndim != 2], "weight_decay": 0.0},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum, fused=True)
    return torch.optim.AdamW(groups, fused=True)
