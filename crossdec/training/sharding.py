"""The layer of `CrossDecTrainer` that shards weights, gradients and the optimizer's state with FSDP2.

The steps run on a sharded copy. The user's model waits on the CPU, and takes the copy's weights whenever it
is validated or saved, so that everything but the step is the same with and without sharding.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import patch_environment
from torch import Tensor, nn
from transformers import Seq2SeqTrainer

from crossdec.stack import Layer


def shard(model: nn.Module, device: torch.device, processes: int) -> nn.Module:
    """Each layer is gathered only while it runs. The tied embeddings stay together in the outermost group."""
    from torch.distributed.device_mesh import init_device_mesh  # these take a second to import
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (processes,))
    for layer in [module for module in model.modules() if isinstance(module, Layer)]:
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model


def whole(tensor: Tensor) -> Tensor:
    """All of a tensor that may be sharded. Every process must ask at once."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def shard_like(tensor: Tensor, parameter: Any) -> Tensor:
    """This process's share of a tensor of the parameter's shape, if the parameter is sharded."""
    if not hasattr(parameter, "placements") or tensor.shape != parameter.shape:
        return tensor
    from torch.distributed.tensor import DTensor

    mesh = parameter.device_mesh
    return DTensor.from_local(tensor.to(parameter.device), mesh).redistribute(mesh, parameter.placements)


def unprepare(model: nn.Module) -> None:
    """Undo what an evaluation left. accelerate would take the model as ready, and never wrap it in DDP."""
    own = vars(model)
    own.pop("_is_accelerate_prepared", None)
    if original := own.pop("_original_forward", None):
        own["forward"] = original
        if getattr(original, "__func__", None) is type(model).forward:
            del own["forward"]


class ShardingTrainer(Seq2SeqTrainer):
    model: Any
    optimizer: Any
    _whole_model: Any = None  # the user's, while `model` is its sharded copy

    def create_accelerator_and_postprocess(self) -> None:
        with patch_environment(ACCELERATE_USE_FSDP="false"):  # or accelerate would shard the user's model
            super().create_accelerator_and_postprocess()

    def _prepare_for_training(self, *args: Any, **kwargs: Any) -> Any:
        if self.model_wrapped is self.model:
            unprepare(self.model)
        if not (self.args.shard and self.args.world_size > 1):
            return super()._prepare_for_training(*args, **kwargs)
        self._whole_model = self.model.cpu()
        self._use(shard(copy.deepcopy(self._whole_model), self.args.device, self.args.world_size))
        self.optimizer = None  # an earlier run's holds an earlier copy's weights
        self.is_distributed_loading_by_transformers = True  # Trainer then wraps the model in nothing more
        try:
            return super()._prepare_for_training(*args, **kwargs)
        finally:
            self.is_distributed_loading_by_transformers = False

    def _use(self, model: nn.Module) -> None:
        self.model = self.model_wrapped = self.callback_handler.model = model

    @torch.no_grad()
    def _gather(self) -> None:
        for mine, sharded in zip(self._whole_model.parameters(), self.model.parameters(), strict=True):
            mine.copy_(whole(sharded))
        self._use(self._whole_model.to(self.args.device))

    @contextmanager
    def _unsharded(self) -> Iterator[None]:
        trained = self.model
        if self._whole_model in (None, trained):
            yield
            return
        self._gather()
        try:
            yield
        finally:
            self._whole_model.cpu()
            self._use(trained)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        with self._unsharded():
            return super().evaluation_loop(*args, **kwargs)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        if self._whole_model is not None:
            self._gather()
            self._whole_model = None
        return super()._finalize_training(*args, **kwargs)
