"""The boundary around the user's code: envs, wrappers, factories and the files that define them.

That code sees no command-line arguments, prints to standard error, and has its own working directory and its own
global settings of torch and NumPy. It keeps what it changes of them, and nothing outside the boundary is affected.
"""

import ctypes
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
import torch

State = dict[str, Any]

_CPU = torch.device("cpu")


def _default_device() -> torch.device:
    return torch.empty(0).device  # several times faster than torch.get_default_device()


def _working_directory() -> str:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:  # an env's temporary folder may have been deleted
        return ""


def _change_directory(path: str) -> None:
    with suppress(FileNotFoundError):
        os.chdir(path)


_GLOBALS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "directory": (_working_directory, _change_directory),
    "numpy errors": (np.geterr, lambda errors: np.seterr(**errors)),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "device": (_default_device, lambda device: torch.set_default_device(None if device == _CPU else device)),
    "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
    "threads": (torch.get_num_threads, torch.set_num_threads),
}
"""How to get and set each piece of global state that the user's code has for itself."""
_TORCH_DEFAULTS = {"dtype": torch.float32, "device": _CPU}
_LIBC = ctypes.CDLL(None if os.name == "posix" else "ucrtbase")

_inside: ContextVar["UserCode | None"] = ContextVar("inside", default=None)
_callers_defaults: ContextVar[State | None] = ContextVar("callers_defaults", default=None)


class UserCode:
    """Within `with`, the process is set up for the user's code. Crossing takes tens of microseconds, so a block
    spans many steps, and the policy acts inside it under a `PolicyMode`.

    The global random generators start from `seed`, if there is one, and are put back when the block ends.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._own: State = {} if _inside.get() else {"gradients": True, **(_callers_defaults.get() or {})}
        self._adopted: set[UserCode] = set()
        self._last_random: tuple[Any, ...] | None = None

    def __enter__(self) -> Self:
        self._outer_random = _random_state()
        if self._seed is not None:
            seed_global_generators(self._seed)
        self._token = _inside.set(self)
        self._cross_in()
        return self

    def __exit__(self, *_: object) -> None:
        self._cross_out()
        _inside.reset(self._token)
        if (state := _random_state()) != self._outer_random:
            self._last_random = state
            _set_random_state(self._outer_random)

    def replay(self) -> None:
        """Repeat this finished block's changes in the current block, once. So the effects of importing a module reach
        each later use of it, though Python imports it only once."""
        current = _inside.get()
        if current is not None and self not in current._adopted:
            current._adopted.add(self)
            _swap(self._own)
            if self._last_random is not None:
                _set_random_state(self._last_random)

    def _cross_in(self) -> None:
        self._outer = _swap(self._own)
        self._streams = _Streams() if threading.current_thread() is threading.main_thread() else None

    def _cross_out(self) -> None:
        if self._streams is not None:
            self._streams.restore()
        self._own = {name: value for name, value in _swap(self._outer).items() if value != self._outer[name]}


@contextmanager
def outside_user_code() -> Iterator[None]:
    """Step out of the current `UserCode` block, if there is one, for greenroom's own work and output."""
    current = _inside.get()
    if current is None:
        yield
        return
    current._cross_out()
    token = _inside.set(None)
    try:
        yield
    finally:
        _inside.reset(token)
        current._cross_in()


@contextmanager
def torch_defaults() -> Iterator[None]:
    """float32, the CPU and autograd, whatever the caller has set. A `UserCode` block inside gets the caller's back."""
    before = _swap(_TORCH_DEFAULTS)
    changed = {name: before[name] for name, value in _TORCH_DEFAULTS.items() if before[name] != value}
    token = _callers_defaults.set(changed)
    try:
        with torch.inference_mode(False):
            yield
    finally:
        _callers_defaults.reset(token)
        _swap(changed)


class PolicyMode:
    """Inference mode and torch's usual defaults, for a policy's calls between the steps of an env. Make one for
    many steps: entering it again takes a microsecond or two."""

    def __init__(self) -> None:
        self._inference = torch.inference_mode()
        self._is_on_cpu = _default_device() == _CPU
        self._unusual: ExitStack | None = None

    def __enter__(self) -> None:
        if not self._is_on_cpu or torch.get_default_dtype() is not torch.float32:
            self._unusual = ExitStack()
            self._unusual.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            if not self._is_on_cpu:
                self._unusual.enter_context(_CPU)
        self._inference.__enter__()

    def __exit__(self, *_: object) -> None:
        self._inference.__exit__(None, None, None)
        if self._unusual is not None:
            self._unusual.close()


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


class _Streams:
    """Hides `sys.argv`, and points standard output at standard error for Python, C and child processes."""

    def __init__(self) -> None:
        self._argv = sys.argv
        self._stdout = sys.stdout
        self._descriptor: int | None = None
        self._flush()
        if sys.__stdout__ and sys.__stderr__:  # otherwise one was closed at the start, and its number may be reused
            with suppress(OSError):
                self._descriptor = os.dup(1)
                os.dup2(2, 1)
        sys.argv = sys.argv[:1]
        sys.stdout = sys.stderr

    def restore(self) -> None:
        sys.argv = self._argv
        sys.stdout = self._stdout
        self._flush()
        if self._descriptor is not None:
            os.dup2(self._descriptor, 1)
            os.close(self._descriptor)

    @staticmethod
    def _flush() -> None:
        """Buffered text must reach the place that it was written for."""
        _LIBC.fflush(None)
        if sys.__stdout__:
            with suppress(OSError, ValueError):
                sys.__stdout__.flush()


def _swap(state: State) -> State:
    """Set these globals, and return what all of them were."""
    before = {}
    for name, (get, put) in _GLOBALS.items():
        before[name] = get()
        if state.get(name, before[name]) != before[name]:
            put(state[name])
    return before


def _random_state() -> tuple[Any, ...]:
    kind, key, *rest = np.random.get_state()
    return random.getstate(), (kind, np.asarray(key).tolist(), *rest), torch.get_rng_state().tolist()


def _set_random_state(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(torch.tensor(state[2], dtype=torch.uint8, device="cpu"))
