"""The public interface as plain data. Run under a release, it prints that release's `interface.json`."""

import dataclasses
import importlib
import inspect
import json

import typer

import greenroom
from greenroom.cli.app import app
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.proto import control_pb2, data_pb2


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [x for x in command.params if x.param_type_name == "argument"]
        yield f"{name} takes {len(arguments)} arguments"
        yield from (f"{name} {flag}" for x in command.params if x not in arguments for flag in x.opts)


def signature(name, function):
    for place, x in enumerate(inspect.signature(function).parameters.values()):
        where = f"at {place}" if x.kind is x.POSITIONAL_OR_KEYWORD else x.kind.description
        yield f"{name}({x.name} {where}, {'required' if x.default is x.empty else repr(x.default)})"


def python():
    yield from greenroom.__all__
    for name in ("train", "load", "follow", "evaluate"):
        yield from signature(name, getattr(greenroom, name))


def members(name, owner):
    fields = [x.name for x in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    for member in [*fields, *(x for x in dir(owner) if not x.startswith("_") or x == "__call__")]:
        yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(owner, member, None)):
            yield from signature(f"{name}.{member}", method)


def returned(function):
    """The class that a public function returns, which it imports only when it is called."""
    name = inspect.signature(function).return_annotation
    source = inspect.getsource(importlib.import_module(function.__module__))
    module = next(line.split()[1] for line in source.splitlines() if line.endswith(f"import {name}"))
    return getattr(importlib.import_module(module), name)


def protocol():
    for file in (control_pb2.DESCRIPTOR, data_pb2.DESCRIPTOR):
        for message in file.message_types_by_name.values():
            yield from (f"{x.full_name} = {x.number}, type {x.type}" for x in message.fields)
        for service in file.services_by_name.values():
            yield from (f"{x.full_name}({x.input_type.name}) -> {x.output_type.name}" for x in service.methods)


def interface():
    classes = {"Run": greenroom.Run} | {x: returned(getattr(greenroom, x)) for x in ("load", "follow", "evaluate")}
    return {
        "flags": sorted(flags()),
        "python": sorted({*python(), *(x for name, owner in classes.items() for x in members(name, owner))}),
        "protocol": sorted(protocol()),
        "settings": sorted(f"{name}: {key}" for name, x in ALGORITHMS.items() for key in x.settings_type.model_fields),
    }


if __name__ == "__main__":
    print(json.dumps(interface(), indent=0))
