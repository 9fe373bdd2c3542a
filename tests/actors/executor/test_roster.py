from collections import Counter

from msgspec.structs import replace

from headrace.actors.executor.roster import SILENT_BEATS, Roster, heirs
from headrace.messages.presence import Presence


def executor(name, capacity=1, **fields):
    return replace(Presence(name, name, "executor", "default", "up", 1, 0, f"{name}-home", 0, capacity), **fields)


def beat(roster, times, *heard):
    for _ in range(times):
        for presence in heard:
            roster.hear(presence)
        roster.beat()


ME, PEER = executor("me"), executor("peer")


def test_a_peer_is_gone_after_its_silence_and_back_with_its_next_beat():
    roster = Roster("me")
    beat(roster, 20, ME, PEER)
    beat(roster, SILENT_BEATS - 2, ME)
    assert not roster.is_gone(PEER.home)
    beat(roster, 1, ME)
    assert (roster.is_gone(PEER.home), roster.peers) == (True, [])
    roster.hear(PEER)
    assert roster.at(PEER.home) == PEER


def test_a_newcomer_listens_before_it_takes_anyone_for_gone():
    roster = Roster("me")
    beat(roster, SILENT_BEATS - 1, ME)
    assert not roster.is_gone(PEER.home)
    beat(roster, 1, ME)
    assert roster.is_gone(PEER.home)


def test_its_own_deafness_and_the_burst_of_echoes_after_it_count_against_no_peer():
    roster = Roster("me")
    beat(roster, 1, ME, PEER)
    beat(roster, 100)
    assert roster.deaf_beats == 100
    beat(roster, 1, *[ME] * 100)
    assert (roster.deaf_beats, roster.is_gone(PEER.home)) == (0, False)


def test_after_a_lost_connection_every_peer_gets_its_full_time_again():
    roster = Roster("me")
    roster.hear(PEER)
    beat(roster, SILENT_BEATS - 1, ME)
    roster.start_over()
    beat(roster, SILENT_BEATS - 1, ME)
    assert not roster.is_gone(PEER.home)


def test_a_farewell_counts_at_once_but_not_against_the_standby_that_took_over():
    roster, standby = Roster("me"), replace(PEER, id="standby")
    roster.hear(replace(PEER, state="gone"))
    assert roster.is_gone(PEER.home)
    roster.hear(standby)
    roster.hear(replace(PEER, state="gone"))
    assert roster.at(PEER.home) == standby


def test_heirs_are_agreed_on_and_share_the_runs_by_capacity():
    pool = [executor("a"), executor("b", 3), executor("c", 9, state="draining"), executor("d", 9, trouble="Full.")]
    runs = [f"{number:020x}" for number in range(2000)]
    assert all(heirs(run, pool) == heirs(run, reversed(pool)) for run in runs)
    first = Counter(heirs(run, pool)[0].name for run in runs)
    assert first.keys() == {"a", "b"}
    assert 2.6 < first["b"] / first["a"] < 3.4
