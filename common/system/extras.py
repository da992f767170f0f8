"""Optional dependencies."""

from importlib.util import find_spec

from greenroom.common.errors import UsageError

_MODULES = {
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "plot": ("matplotlib",),
    "video": ("imageio", "imageio_ffmpeg"),
}


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} needs a package that is not installed. Run: pip install 'greenroom[{extra}]'")


def require_extra(what: str, extra: str) -> None:
    if not all(find_spec(module) for module in _MODULES[extra]):
        raise missing_extra(what, extra)
