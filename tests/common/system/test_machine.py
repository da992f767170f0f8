import pytest

from greenroom.common.system.machine import usable_cores, usable_memory_bytes


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 128),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 128),
    ],
)
def test_cores_follow_the_containers_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(128), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_memory_follows_the_containers_limit(tmp_path):
    (tmp_path / "memory.max").write_text("123456\n")
    assert usable_memory_bytes(tmp_path) == 123456


def test_memory_follows_the_limit_of_a_schedulers_job(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    for name, text in {"job/memory.max": "4321", "job/step/memory.max": "max", "own": "0::/job/step"}.items():
        (tmp_path / name).write_text(text)
    assert usable_memory_bytes(tmp_path, tmp_path / "own") == 4321
