"""What a training loop must save to go on, bit for bit, after an interruption."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class TrainingState:
    """A `labbook.backend.State` of named modules, an optimizer, generators and loose tensors.

    Loading replaces the entries of `tensors`, so read them from the dict at each use. The
    optimizer's settings are not saved: set a scheduled rate from the step number.
    """

    modules: Mapping[str, nn.Module]
    optimizer: torch.optim.Optimizer
    generators: Mapping[str, torch.Generator] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def state_dict(self) -> dict[str, Tensor]:
        """Everything, as one flat dict of tensors."""
        flat = prefixed("tensor/", self.tensors)
        for name, module in self.modules.items():
            flat |= prefixed(f"module/{name}/", module.state_dict())
        for index, slots in self.optimizer.state_dict()["state"].items():
            flat |= prefixed(f"optimizer/{index}/", slots)
        for name, generator in self.generators.items():
            flat[f"generator/{name}"] = generator.get_state()
        return flat

    def load_state_dict(self, flat: dict[str, Any], /) -> None:
        """Go back to what `state_dict` returned."""
        for name, module in self.modules.items():
            module.load_state_dict(under(f"module/{name}/", flat))
        slots: dict[int, dict[str, Tensor]] = {}
        for key, value in under("optimizer/", flat).items():
            index, slot = key.split("/")
            slots.setdefault(int(index), {})[slot] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": slots})
        for name, generator in self.generators.items():
            saved = flat[f"generator/{name}"]
            # Each kind of device has its own algorithm, so on another the stream starts anew.
            if saved.shape == generator.get_state().shape:
                generator.set_state(saved.clone())
        device = self.optimizer.param_groups[0]["params"][0].device
        for name, value in under("tensor/", flat).items():
            home = self.tensors[name].device if name in self.tensors else device
            self.tensors[name] = value.to(home, copy=True)


def json_tensor(facts: Mapping[str, Any]) -> Tensor:
    """Plain values as bytes, since a checkpoint holds only tensors."""
    return torch.tensor(list(json.dumps(facts).encode()), dtype=torch.uint8)


def from_json_tensor(tensor: Tensor) -> dict[str, Any]:
    """What `json_tensor` was given."""
    facts: dict[str, Any] = json.loads(bytes(tensor.tolist()))
    return facts


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors, with `prefix` before each name."""
    return {prefix + name: value for name, value in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, by the rest of their names."""
    return {
        name.removeprefix(prefix): value
        for name, value in tensors.items()
        if name.startswith(prefix)
    }
