"""Checking and adding up the numbers that actors report, so that none can overflow a counter."""

from greenroom.common.errors import MalformedError
from greenroom.common.rpc.protocol import MAX_INFO_KEYS
from greenroom.proto import data_pb2 as data

LARGEST_COUNT = 2**48
"""Of chunks, envs or an episode's steps. No run gets near it, and sums of such counts still fit in 64 bits."""
LARGEST_RETURN = 1e100


def check_header(header: data.Header, envs: int, stride: int) -> None:
    if header.columns > envs:
        raise MalformedError(f"it has {header.columns} columns, from an actor with {envs} envs")
    rows = header.columns * stride
    if header.faults > rows:
        raise MalformedError(f"it reports {header.faults:,} faults in {rows:,} rows")
    check_episodes(header.episodes, rows)


def check_episodes(episodes: data.Episodes, most: int) -> None:
    if episodes.count > most:
        raise MalformedError(f"it reports {episodes.count:,} episodes, where at most {most:,} can have ended")
    if episodes.length_sum > LARGEST_COUNT or not abs(episodes.return_sum) < LARGEST_RETURN:
        raise MalformedError("its episodes' lengths or returns are impossible")
    if any(total.count > episodes.count for total in episodes.info.values()):
        raise MalformedError("it reports more values of an info key than episodes")


def add_episodes(totals: data.Episodes, episodes: data.Episodes) -> None:
    totals.count += episodes.count
    totals.return_sum += episodes.return_sum
    totals.length_sum = min(totals.length_sum + episodes.length_sum, LARGEST_COUNT)
    for key, total in episodes.info.items():
        if key in totals.info or len(totals.info) < MAX_INFO_KEYS:
            totals.info[key].count += total.count
            totals.info[key].sum += total.sum
