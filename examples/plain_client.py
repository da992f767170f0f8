"""Follow a live policy with no torch and no greenroom: only the generated stubs, safetensors and NumPy.

    python examples/plain_client.py HOST:PORT "[0.0, 0.1, 0.02, -0.1]" [reader.json]

It prints each snapshot's version and its action for that observation. docs/protocol.md describes what it reads. It
handles one vector observation with ReLU or tanh layers; for any other policy, use `greenroom pull --out FILE.onnx`.
"""

import json
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from greenroom.proto import control_pb2, control_pb2_grpc

Array = NDArray[Any]


def snapshots(address: str, credentials: str | None = None) -> Iterator[bytes]:
    options, metadata = [("grpc.enable_http_proxy", 0)], []
    channel = grpc.insecure_channel(address, options)
    if credentials:
        keys = json.loads(Path(credentials).read_text())
        trusted, name = grpc.ssl_channel_credentials(keys["certificate"].encode()), "greenroom-learner"
        channel = grpc.secure_channel(address, trusted, [*options, ("grpc.ssl_target_name_override", name)])
        metadata = [("authorization", f"Bearer {keys['token']}")]
    data, request = bytearray(), control_pb2.WatchRequest(min_interval_seconds=0.5)
    for part in control_pb2_grpc.RunStub(channel).WatchSnapshots(request, metadata=metadata):
        data += part.data
        if len(data) == part.total_bytes:
            if zlib.crc32(data) != part.checksum:
                raise ValueError("The snapshot is damaged.")
            yield bytes(data)
            data.clear()


def read(snapshot: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    header = json.loads(snapshot[8 : 8 + int.from_bytes(snapshot[:8], "little")])
    return json.loads(header["__metadata__"]["info"]), safetensors.numpy.load(snapshot)


def act(spec: dict[str, Any], weights: dict[str, Array], x: Array) -> Any:
    network, output, actions = spec["network"], spec["output"], spec["spaces"]["actions"]
    if network["normalize_observations"]:
        x = ((x - weights["preprocess.obs0.mean"]) * weights["preprocess.obs0.inverse_std"]).clip(-10, 10)
    layers = [("body", index) for index in range(len(network["hidden"]) - 1)] + [("head", 0), ("head", 1)]
    for part, index in layers:
        x = weights[f"network.{part}.dense{index}.weight"] @ x + weights[f"network.{part}.dense{index}.bias"]
        if (norm := f"network.{part}.norm{index}") + ".weight" in weights:
            x = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]
        if (part, index) != layers[-1]:
            x = {"relu": x.clip(0), "tanh": np.tanh(x)}[network["activation"]]
    if actions["kind"] == "discrete":  # a dueling head's first output is the state's value
        return int(x[-actions["counts"][0] :].argmax()) + actions["starts"][0]
    low, high = np.array(actions["low"]), np.array(actions["high"])
    unit = x.clip(-1, 1) if output["family"] == "stochastic" else np.tanh(x[: len(low)])
    return (low + (unit + 1) / 2 * (high - low)).tolist()


def check(spec: dict[str, Any]) -> None:
    network, leaves = spec["network"], spec["spaces"]["leaves"]
    is_plain = network["hidden"] and network["frame_stack"] == 1 and not (network["state_size"] or network["encoder"])
    is_plain = is_plain and spec["output"].get("head", "scalar") == "scalar" and not spec["action_limit"]
    if not is_plain or [leaf["kind"] for leaf in leaves] != ["vector"] or spec["spaces"]["masked"]:
        raise SystemExit("This example cannot run such a policy. Use: greenroom pull --out FILE.onnx")


if __name__ == "__main__":
    address, observation, *credentials = sys.argv[1:]
    for info, weights in map(read, snapshots(address, *credentials)):
        check(info["policy"])
        print(info["version"], act(info["policy"], weights, np.array(json.loads(observation))), flush=True)
