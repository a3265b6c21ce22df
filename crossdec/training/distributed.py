"""Training in several processes: agreeing on a few numbers, and sharding a model with FSDP2."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

import torch
from accelerate.utils import gather_object
from torch import Tensor, distributed, nn

from crossdec.errors import InputError
from crossdec.stack import Layer


class HostGroup:
    """All-reduces numbers in host memory, through gloo, so that no process has to wait for its GPU.

    Every process must make the same calls in the same order.
    """

    def __init__(self, processes: int) -> None:
        self.group = distributed.new_group(backend="gloo") if processes > 1 else None

    def reduce(self, values: Sequence[float], operation: Literal["MAX", "SUM"]) -> list[float]:
        """Return each value's maximum or sum over the processes."""
        if self.group is None:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation), self.group)
        return tensor.tolist()


def check_agreement(settings: dict[str, Any]) -> None:
    """Refuse settings that are not the same in all processes. Every process must call this."""
    first, *others = gather_object([settings])
    if names := [name for name in first if any(other.get(name) != first[name] for other in others)]:
        raise InputError(f"The machines differ in {', '.join(names)}; give all the same files and options.")


class ShardedCopy:
    """A sharded copy of a model to train, while the original waits on the CPU.

    The original takes the copy's weights to be validated or saved, so only the step differs under sharding.
    """

    def __init__(self, original: nn.Module, device: torch.device, processes: int) -> None:
        from torch.distributed.device_mesh import init_device_mesh  # these take a second to import
        from torch.distributed.fsdp import fully_shard

        self.original, self.device = original.cpu(), device
        self.model = copy.deepcopy(self.original)
        mesh = init_device_mesh(device.type, (processes,))
        # Each layer is gathered only while it runs. The tied embeddings stay together in the outermost group.
        for layer in [module for module in self.model.modules() if isinstance(module, Layer)]:
            fully_shard(layer, mesh=mesh)
        fully_shard(self.model, mesh=mesh)

    @torch.no_grad()
    def gather(self) -> nn.Module:
        """Return the original on the device, with the copy's weights. Every process must call this."""
        for original, sharded in zip(self.original.parameters(), self.model.parameters(), strict=True):
            original.copy_(whole(sharded))
        return self.original.to(self.device)


def whole(tensor: Tensor) -> Tensor:
    """Return all of a tensor that may be sharded. Every process must call this at once."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def shard_like(tensor: Tensor, parameter: Any) -> Tensor:
    """Return this process's share of a tensor of the parameter's shape, if the parameter is sharded."""
    if not hasattr(parameter, "placements") or tensor.shape != parameter.shape:
        return tensor
    from torch.distributed.tensor import DTensor

    mesh = parameter.device_mesh
    return DTensor.from_local(tensor.to(parameter.device), mesh).redistribute(mesh, parameter.placements)


def unprepare(model: nn.Module) -> None:
    """Remove the marks that accelerate left on an evaluated model, or it would never wrap it in DDP."""
    own = vars(model)
    own.pop("_is_accelerate_prepared", None)
    if original := own.pop("_original_forward", None):
        own["forward"] = original
        if getattr(original, "__func__", None) is type(model).forward:
            del own["forward"]
