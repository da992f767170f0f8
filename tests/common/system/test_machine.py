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
    assert usable_cores(tmp_path, tmp_path / "no membership") == cores


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"cpu.max": "max 100000", "job/cpu.max": "300000 100000", "job/step/cpu.max": "800 100"}),
        (
            "4:memory:/other\n3:cpu,cpuacct:/job/step",
            {f"cpu/{group}/cpu.cfs_period_us": "100" for group in ("job", "job/step", "other")}
            | {f"cpu/{group}/cpu.cfs_quota_us": x for group, x in (("job", "300"), ("job/step", "-1"), ("other", "1"))},
        ),
    ],
    ids=["v2", "v1"],
)
def test_cores_follow_the_tightest_quota_of_nested_cgroups(membership, files, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(128), raising=False)
    for name, text in (files | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, tmp_path / "own") == 3


def test_memory_follows_the_containers_limit(tmp_path):
    (tmp_path / "memory.max").write_text("123456\n")
    assert usable_memory_bytes(tmp_path) == 123456


def test_memory_follows_the_limit_of_a_schedulers_job(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    for name, text in {"job/memory.max": "4321", "job/step/memory.max": "max", "own": "0::/job/step"}.items():
        (tmp_path / name).write_text(text)
    assert usable_memory_bytes(tmp_path, tmp_path / "own") == 4321
