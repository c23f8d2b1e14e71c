from types import SimpleNamespace

from loadgen import packet_stamps


def test_a_pause_between_the_two_clocks_is_not_taken_for_a_change_of_the_wall_clock(monkeypatch):
    monotonic_s, wall_s = iter([1.0, 1.5, 2.0, 2.0]), iter([101.5, 102.0])
    clocks = SimpleNamespace(monotonic=monotonic_s.__next__, time=wall_s.__next__)
    monkeypatch.setattr(packet_stamps, "time", clocks)
    assert packet_stamps.wall_offset_s() == 100


def test_a_brief_pause_never_makes_the_offset_too_large(monkeypatch):
    clocks = SimpleNamespace(monotonic=iter([1.0, 1.00005]).__next__, time=lambda: 101.00004)
    monkeypatch.setattr(packet_stamps, "time", clocks)
    assert 99.9999 < packet_stamps.wall_offset_s() <= 100
