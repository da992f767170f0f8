from greenroom.learner.persistence.journal import Journal
from greenroom.proto.data_pb2 import Header


def write_journal(folder, chunks, keep_columns=1000, size=100):
    journal = Journal(folder, keep_columns, size)
    assert not list(journal.read())
    for sequence in range(1, chunks + 1):
        journal.append(
            Header(actor_id=f"actor {sequence}", sequence=sequence, columns=1), [bytes([sequence % 256]) * size], 8
        )
    journal.close()
    return journal


def test_a_tail_torn_at_any_byte_costs_only_its_last_record_and_is_mended(tmp_path, caplog):
    write_journal(tmp_path / "j", 3)
    (path,) = (tmp_path / "j").iterdir()
    whole = path.read_bytes()
    for missing in range(1, 135):
        path.write_bytes(whole[:-missing])
        caplog.clear()
        for _ in range(2):
            assert [entry.body[0] for entry in Journal(tmp_path / "j", 1000, 100).read()] == [1, 2]
        assert len(caplog.messages) == 1
        assert "torn" in caplog.messages[0]


def test_a_flipped_bit_in_any_byte_of_a_record_costs_only_that_record_and_cuts_nothing(tmp_path, caplog):
    write_journal(tmp_path / "j", 3)
    (path,) = (tmp_path / "j").iterdir()
    whole = path.read_bytes()
    for place in range(whole.index(b"\1" * 100) + 100, whole.index(b"\2" * 100) + 100):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 64]) + whole[place + 1 :])
        caplog.clear()
        assert [entry.body[0] for entry in Journal(tmp_path / "j", 1000, 100).read()] == [1, 3]
        assert ("damaged" in caplog.messages[0], path.stat().st_size) == (True, len(whole))


def test_old_segments_are_deleted_and_their_actors_and_steps_are_remembered(tmp_path):
    most_bytes = write_journal(tmp_path / "j", 600, keep_columns=100, size=10_000).most_bytes
    journal = Journal(tmp_path / "j", 100, 10_000)
    assert 100 <= len(list(journal.read())) < 160
    assert sum(path.stat().st_size for path in (tmp_path / "j").iterdir()) < 1.05 * most_bytes
    assert (journal.totals.env_steps, journal.totals.acknowledged["actor 1"]) == (4800, 1)
