"""A policy as an ONNX model, which is checked against the torch policy before it is written."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom.common.boundary import ActionCaster
from greenroom.common.errors import RunError, printable
from greenroom.common.spaces import Array, Arrays
from greenroom.inference.policy import Built
from greenroom.inference.standalone import Standalone

OPSET = 18
CHECKED_BATCHES = (1, 2, 61)
CHECKED_STEPS = 4
TOLERANCE = 1e-3
TIES = 0.01
"""The fraction of rows that may differ, since rounding decides between two choices that nearly tie."""


class Exported(NamedTuple):
    content: bytes
    signature: list[str]
    """A line for each input and output."""
    checked_rows: int


def to_onnx(built: Built) -> Exported:
    model = Standalone(built.module).eval()
    rng = np.random.default_rng(0)
    example = tuple(torch.from_numpy(x) for x in _random_inputs(model, 3, rng).values())
    try:
        with _quietly():
            batch = torch.export.Dim("batch")
            program = torch.onnx.export(
                model,
                example,
                input_names=model.input_names,
                output_names=model.output_names,
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        encoder = built.info.policy.network.encoder
        hint = f"Its encoder, {printable(encoder or '')}, must not branch on a tensor's values: use torch.where. "
        raise RunError(
            f"This policy cannot be exported. {hint if encoder else ''}torch says: {printable(cause, 300)}"
        ) from None
    assert program is not None
    proto: Any = program.model_proto
    for part in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    for key, value in {"greenroom_version": built.info.version, "greenroom_info": built.info.model_dump_json()}.items():
        proto.metadata_props.add(key=key, value=str(value))
    content = proto.SerializeToString()
    return Exported(content, *check(content, model, rng))


def check(content: bytes, model: Standalone, rng: np.random.Generator) -> tuple[list[str], int]:
    """Run both over a few steps of made-up observations, at batch sizes that the export has not seen."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    cast = ActionCaster(model.spaces.actions)
    agreed = []
    try:
        runtime = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        for count in CHECKED_BATCHES:
            carried: Arrays = {}
            for _ in range(CHECKED_STEPS):
                inputs = _random_inputs(model, count, rng) | carried
                with torch.inference_mode():
                    action, memory = model.decide({name: torch.from_numpy(x) for name, x in inputs.items()})
                expected = [*cast.leaves(action.numpy()).values(), *(x.numpy() for x in memory)]
                pairs = zip(runtime.run(None, inputs), expected, strict=True)
                agreed += list(np.all([_rows_agree(*pair) for pair in pairs], 0))
                carried = {name: x.numpy() for name, x in zip(model.memory.values(), memory, strict=True)}
    except Exception as error:  # onnxruntime's own have no common base
        cause = printable(str(error), 400)
        raise RunError(f"The exported model does not run, so it was not written: {cause}") from None
    if agreed.count(False) > TIES * len(agreed):
        raise RunError(
            f"The exported model differs from the policy on {agreed.count(False)} of {len(agreed)} observations, so it "
            "was not written. An encoder of your own may do something that cannot be traced."
        )
    sides = (("input", runtime.get_inputs()), ("output", runtime.get_outputs()))
    return [f"{side:6} {x.name}: {_type_text(x)}" for side, values in sides for x in values], len(agreed)


def _rows_agree(found: Array, expected: Array) -> Array:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return np.zeros(len(expected), bool)
    size = np.abs(expected.astype(float)).max(0).clip(1e-2) if expected.dtype.kind == "f" else 0
    close = np.abs(found.astype(float) - expected) <= TOLERANCE * size
    return np.asarray(close.reshape(len(expected), -1).all(-1))


def _random_inputs(model: Standalone, count: int, rng: np.random.Generator) -> Arrays:
    """Random inputs. Vectors are drawn with the mean and deviation of the policy's observation statistics."""
    policy = model.policy
    inputs = {}
    normalizers = policy.preprocess.normalizers()
    for key, leaf in model.spaces.observations.items():
        shape = (count, *leaf.shape)
        values = rng.random((count, leaf.size))
        if leaf.kind == "vector":
            values = rng.standard_normal(shape)
            if key in normalizers:
                values = normalizers[key].mean.numpy() + values / normalizers[key].inverse_std.numpy()
        elif leaf.kind == "categorical":
            values = np.floor(values * leaf.counts) + leaf.starts
        else:
            values = values * leaf.brightest if leaf.kind == "image" else values.round()
        inputs[model.leaves[key]] = values.reshape(shape).astype(leaf.dtype)
    actions = model.spaces.actions
    if model.masks:
        draws = [rng.random((count, choices)) for choices in actions.counts]
        allowed = np.concatenate([draw >= draw.mean(-1, keepdims=True) for draw in draws], -1)
        for path, name in model.masks.items():
            whole = slice(None) if model.mask_order is None else np.argsort(model.mask_order)
            mask = np.ascontiguousarray(allowed[:, actions.mask_columns[path] if path else whole])
            inputs[name] = mask.reshape(inputs[name].shape).astype(inputs[name].dtype) if name in inputs else mask
    if model.memory:
        inputs["first"] = rng.random(count) < 0.3
    return inputs | {model.memory[key]: x.numpy() for key, x in policy.initial_state(count).items()}


def _type_text(value: Any) -> str:
    dtype = value.type.removeprefix("tensor(").removesuffix(")")
    return f"{ {'float': 'float32', 'double': 'float64'}.get(dtype, dtype) } [{', '.join(map(str, value.shape))}]"


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter's logs and warnings, which concern its own packages and passes."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(before)
