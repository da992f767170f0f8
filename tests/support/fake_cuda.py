"""A stand-in for `torch.cuda`'s devices, streams and graphs, on CPU tensors. It checks the order of calls, no more."""

from contextlib import contextmanager

import torch


class Stream:
    def __init__(self, device=None):
        self.synchronized = 0

    def wait_stream(self, other):
        pass

    def synchronize(self):
        self.synchronized += 1


class FakeCuda:
    def __init__(self, monkeypatch):
        self.default_stream = self.stream = Stream()
        self.device, self.sync_mode, self.is_capturing, self.captures = 0, 0, False, 0
        self.capture_fails = False
        replacements = {
            "Stream": Stream,
            "CUDAGraph": lambda: self,
            "stream": lambda stream: self._using("stream", stream),
            "device": lambda device: self._using("device", device.index),
            "current_stream": lambda device=None: self.stream,
            "synchronize": lambda: None,
            "empty_cache": lambda: None,
            "get_sync_debug_mode": lambda: self.sync_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)

    def capture_begin(self, capture_error_mode):
        assert self.stream is not self.default_stream
        self.is_capturing = True
        self.captures += 1

    def capture_end(self):
        assert self.stream is not self.default_stream
        self.is_capturing = False
        if self.capture_fails:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def reset(self):
        pass

    def is_at_rest(self):
        return (self.stream, self.device, self.sync_mode, self.is_capturing) == (self.default_stream, 0, 0, False)

    @contextmanager
    def _using(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)
