"""The process that compiles one update with AOTInductor, at a low priority."""

import os
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

TIMED_SECONDS = 0.1
NICENESS = 10  # this still gets a tenth of a busy core, so compiling finishes on a single core too


def build(folder: Path) -> None:
    import safetensors.torch
    import torch

    from greenroom.learner.algorithms.registry import find_algorithm
    from greenroom.learner.algorithms.torch_private import compile_library
    from greenroom.learner.compiling.building import BATCH, REQUEST, BuildRequest
    from greenroom.learner.compiling.cache import LIBRARY, Manifest, add_entry
    from greenroom.learner.compiling.steps import burst_of, compiled_step
    from greenroom.learner.compiling.tracing import state_blocks, trace
    from greenroom.learner.config.resolve import resolve

    request = BuildRequest.parse((folder / REQUEST).read_bytes())
    plan = resolve(request.config)
    saved = safetensors.torch.load((folder / BATCH).read_bytes())
    torch.set_num_threads(request.threads)
    torch.set_flush_denormal(True)
    algorithm = find_algorithm(plan.run.algo)(plan.algorithm, request.spaces, torch.device("cpu"))
    batch = {name: saved[name] for name in request.names}
    method = getattr(algorithm, request.method)
    update = burst_of(method) if request.is_burst else method
    graph, used, metrics = trace(algorithm, update, batch)
    example = tuple(x.clone() for x in (*(state_blocks(algorithm)[index] for index in used), *batch.values()))
    library = compile_library(graph, example, folder / LIBRARY, request.threads)
    for calls in library.parent.glob("*.wrapper.json"):  # operations that it leaves to torch, as a GRU has
        calls.rename(library.with_suffix(".json"))
    step = compiled_step(algorithm, library, used, metrics)
    seconds = _seconds(lambda: step(tuple(batch.values())))
    is_faster = seconds < _seconds(lambda: update(batch))
    crc32 = zlib.crc32(library.read_bytes())
    manifest = Manifest(used=used, metrics=metrics, crc32=crc32, is_faster=is_faster, seconds=seconds)
    add_entry(Path(request.entry), library, manifest)


def _seconds(call: Callable[[], object]) -> float:
    """The best of a few calls, in processor time, since this process gets the core only now and then."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < TIMED_SECONDS:
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    if hasattr(os, "nice"):  # Windows lacks it
        os.nice(NICENESS)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TMPDIR"] = sys.argv[1]
    try:
        build(Path(sys.argv[1]))
    except Exception as error:
        lines = [line for line in str(error).splitlines() if "error:" in line] or str(error).splitlines() or [""]
        sys.exit(f"{type(error).__name__}: {lines[0]}")
