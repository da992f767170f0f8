"""The `meta` device as a stand-in for a GPU: it holds no numbers, and shows where a tensor is in the wrong place."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
aten = torch.ops.aten


class StrictDevices(TorchDispatchMode):
    """Refuses an operation on mixed devices. A read from the device gives zeros, and is counted."""

    def __init__(self):
        super().__init__()
        self.reads = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {x.device.type for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            self.reads += 1
            return torch.zeros((), dtype=args[0].dtype).item()
        if operation is aten._to_copy.default and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            self.reads += 1
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        assert len(devices) <= 1 or operation is aten.copy_.default, f"{operation} mixes {devices}"
        return operation(*args, **kwargs)
