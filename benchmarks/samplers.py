"""The two prioritized samplers on a full replay, in turns: python -m benchmarks.samplers"""

import statistics
import time

import numpy as np

from greenroom.learner.stores.samplers import CpprbSampler, SumTree

CAPACITY = 1_000_000
ROUNDS = 300
SIZES = (256, 1024, 4096)


def microseconds(call, *arguments):
    started = time.process_time()
    call(*arguments)
    return 1e6 * (time.process_time() - started)


def main():
    rng = np.random.default_rng(0)
    samplers = {"cpprb": CpprbSampler(CAPACITY, 0.6), "sum tree": SumTree(CAPACITY, 0.6, rng)}
    for sampler in samplers.values():
        sampler.add(rng.lognormal(size=CAPACITY).astype(np.float32))
    print("| Entries a call | Sampler | Sample, µs | Update, µs | Add, µs |\n| --- | --- | --- | --- | --- |")
    for size in SIZES:
        times = {name: [] for name in samplers}
        for _ in range(ROUNDS):
            slots = np.sort(rng.integers(CAPACITY, size=size))
            priorities = rng.lognormal(size=size).astype(np.float32)
            for name, sampler in samplers.items():
                calls = [(sampler.sample, size, 0.4), (sampler.update, slots, priorities), (sampler.add, priorities)]
                times[name].append([microseconds(*call) for call in calls])
        for name, rounds in times.items():
            medians = " | ".join(f"{statistics.median(column):,.0f}" for column in zip(*rounds, strict=True))
            print(f"| {size:,} | {name} | {medians} |")


if __name__ == "__main__":
    main()
