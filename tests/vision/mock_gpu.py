"""Compare every backend's results on the CPU with those on a mock GPU, and print the outcomes.

The mock computes on the CPU. It refuses operations that mix devices, and, as Apple's GPUs do,
float64 and operators without an MPS kernel. Torch can't forget a device, so this is a script.
"""

import json
import re
from importlib.resources import files
from typing import ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from benchmarks.gpu_check.results import compare
from labbook_vision import hardware

_setup_privateuseone_for_python_backend("mock")
GPU, CPU = torch.device("mock:0"), torch.device("cpu")
MAY_MIX = {"copy_", "_to_copy", "index"}


def without_mps_kernel():
    """The operators for which torch's own table names a kernel for CUDA, but none for MPS."""
    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry.partition("(")[0]: entry for entry in table.split("\n- func: ")}
    for name, entry in entries.items():
        if delegate := re.search(r"structured_delegate: (\S+)", entry):
            entry += entries[delegate[1]]
        kernels = " ".join(re.findall(r"^    ([\w, ]+):", entry, re.M))
        if re.search(r"\bCUDA", kernels) and not re.search(r"\bMPS|Composite", kernels):
            yield name


class OnGpu(torch.Tensor):
    __module__ = "torch"  # by which the lab book tells tensors from arrays

    @staticmethod
    def __new__(cls, held):
        assert held.dtype != torch.float64, "MPS has no float64"
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=GPU)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError("Kernels computes for this class")

    def tolist(self):
        return self.held.tolist()

    def __getitem__(self, index):
        return super().__getitem__(torch.tensor(index) if isinstance(index, list) else index)

    def new_tensor(self, values):
        return OnGpu(self.held.new_tensor(values))


class Kernels(TorchDispatchMode):
    absent = frozenset(without_mps_kernel())

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        reads = any(isinstance(each, OnGpu) for each in tensors)
        writes = kwargs["device"].type == GPU.type if kwargs.get("device") else reads
        if not (reads or writes):
            return operator(*args, **kwargs)
        name = operator.name().removeprefix("aten::")
        assert name not in self.absent, f"MPS has no {name}"
        mixes = any(not isinstance(each, OnGpu) and each.ndim for each in tensors)
        assert not mixes or name.partition(".")[0] in MAY_MIX, f"{name} mixes devices"
        assert name != "index.Tensor" or isinstance(args[0], OnGpu), "a GPU index into the CPU"
        if generator := kwargs.get("generator"):
            assert Generator.devices[generator._cdata] == GPU, f"{name} has a CPU generator"
        plain, named = tree_map_only(OnGpu, lambda each: each.held, (args, kwargs))
        result = operator(*plain, **named | ({"device": CPU} if "device" in named else {}))
        if writes:
            result = tree_map_only(torch.Tensor, OnGpu, result)
        return return_and_correct_aliasing(operator, args, kwargs, result)


class Generator(torch.Generator):
    devices: ClassVar = {}  # by address, since a kernel gets another Python object

    def __new__(cls, device=CPU):
        generator = super().__new__(cls)
        cls.devices[generator._cdata] = device
        return generator


def tensor(values, device=None, make=torch.tensor, **options):
    """Torch's own goes round `Kernels`."""
    return make(values, **options).to(device)


if __name__ == "__main__":
    torch.Generator, torch.tensor = Generator, tensor
    hardware.pick_device = lambda name: CPU if name == "cpu" else GPU
    hardware.gpu_memory = lambda _: (2**22, 2**22)  # so little that a batch makes several parts
    hardware.autocast = lambda *_: torch.autocast("cpu", enabled=False)
    with Kernels(), torch.autograd.set_multithreading_enabled(False):
        print(json.dumps(compare("cuda")))
