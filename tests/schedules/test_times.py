"""The pure logic, with the time given from outside."""

from datetime import datetime
from itertools import islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from headrace.messages.schedules import Firing, Ledger, Schedule
from headrace.schedules import times
from headrace.schedules.deciding import MAX_UNFINISHED, Published, by_clock, by_trigger, next_due

HOUR = 3600


def unix(text):
    return datetime.fromisoformat(text).timestamp()


def coming(cron, zone, start, count):
    schedule = Schedule("s", cron, timezone=zone)
    return [times.local(schedule, due).isoformat() for due in islice(times.after(schedule, unix(start)), count)]


def nightly(since="2027-01-01T12:00Z", **settings):
    return Published(Schedule("nightly", **{"cron": "0 2 * * *"} | settings), "r1", unix(since))


def decided(ledger):
    return [(each.firing.id, each.firing.state) for each in ledger.open]


def test_a_daily_time_that_the_clocks_jump_over_fires_right_after_the_jump():
    assert coming("30 2 * * *", "America/New_York", "2027-03-13T12:00Z", 2) == [
        "2027-03-14T03:00:00-04:00",
        "2027-03-15T02:30:00-04:00",
    ]


def test_a_daily_time_that_comes_twice_fires_once_wherever_the_search_starts():
    first, second = "2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"
    assert coming("30 1 * * *", "America/New_York", "2027-11-06T12:00Z", 2) == [first, second]
    assert coming("30 1 * * *", "America/New_York", "2027-11-07T01:15:00-05:00", 1) == [second]


def test_an_hourly_time_advances_from_the_repeated_hour():
    assert coming("30 * * * *", "Europe/Helsinki", "2017-10-29T03:45:00+02:00", 1) == ["2017-10-29T04:30:00+02:00"]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.sampled_from(["30 2 * * *", "0,30 1-3 * * *", "*/20 * * * *", "15 */2 * * *", "0 0 * * *", "45 23 * * *"]),
    st.sampled_from(
        [
            ("America/New_York", "2027-03-14T07:00Z"),
            ("America/New_York", "2027-11-07T06:00Z"),
            ("America/Santiago", "2027-04-04T03:00Z"),
            ("America/Santiago", "2027-09-05T04:00Z"),
            ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
            ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
        ]
    ),
    st.integers(-3 * HOUR, 3 * HOUR),
)
def test_schedulers_that_start_anywhere_near_a_change_of_the_clocks_agree(cron, change, offset):
    schedule, middle = Schedule("s", cron, timezone=change[0]), unix(change[1])
    start, end = middle - 30 * HOUR, middle + 30 * HOUR
    every = list(times.between(schedule, start, end))
    assert all(one < other for one, other in pairwise(every))
    assert list(times.between(schedule, middle + offset, end)) == [due for due in every if due > middle + offset]
    assert times.latest(schedule, start, middle + offset) == max(due for due in every if due <= middle + offset)


def test_a_zone_and_a_word_may_be_in_any_case():
    assert coming("@Daily", "europe/berlin", "2027-06-01T12:00Z", 1) == ["2027-06-02T00:00:00+02:00"]


def test_nothing_fires_early_and_nothing_twice():
    due = unix("2027-01-02T02:00Z")
    assert by_clock(Ledger(1), nightly(), due - 0.001) == Ledger(1)
    fired = by_clock(Ledger(1), nightly(), due)
    assert decided(fired) == [("20270102T020000Z", "starting")]
    for now in (due, due + 5, due - HOUR):  # The last is a scheduler whose clock is behind.
        assert by_clock(fired, nightly(), now) == fired
    assert next_due(fired, nightly()) == due + 24 * HOUR


@pytest.mark.parametrize(
    ("late_secs", "policy", "state"),
    [
        (60, {}, "starting"),
        (11 * HOUR, {}, "missed"),
        (11 * HOUR, {"late_secs": 12 * HOUR}, "starting"),
        (60, {"catch_up": "skip"}, "missed"),
        (2, {"catch_up": "skip"}, "starting"),
    ],
)
def test_downtime_is_caught_up_only_within_the_limit(late_secs, policy, state):
    ledger = by_clock(Ledger(1), nightly(**policy), unix("2027-01-02T02:00Z") + late_secs)
    assert decided(ledger) == [("20270102T020000Z", state)]
    assert bool(ledger.open[0].notice) == (state == "missed")


@pytest.mark.parametrize(("cron", "count"), [("0 2 * * *", "364"), ("* * * * *", "over 1,000")])
def test_a_year_of_downtime_is_one_miss_and_one_catch_up(cron, count):
    missed, fired = by_clock(Ledger(1), nightly(cron=cron), unix("2028-01-01T02:00:40Z")).open
    assert f"for {count} due times" in missed.firing.detail
    assert (fired.firing.id, fired.firing.state) == ("20280101T020000Z", "starting")


def test_a_new_schedule_has_no_past():
    assert by_clock(Ledger(1), nightly("2027-01-02T02:00:01Z"), unix("2027-01-02T02:00:02Z")) == Ledger(1)


def test_one_time_fires_once_in_its_zone_and_is_a_miss_if_it_was_past_from_the_start():
    once = {"cron": None, "at": datetime.fromisoformat("2027-01-02T09:00"), "timezone": "Asia/Tokyo"}
    fired = by_clock(Ledger(1), nightly(**once), unix("2027-01-02T00:00:01Z"))
    assert decided(fired) == [("20270102T000000Z", "starting")]
    again, now = nightly("2027-01-02T00:05Z", **once), unix("2027-01-02T00:06Z")
    assert (by_clock(fired, again, now), next_due(fired, again)) == (fired, None)
    missed = by_clock(Ledger(1), again, now)
    assert [each.firing.detail for each in missed.open] == ["Its time was already past when it was published."]
    assert by_clock(missed, again, now) == missed


@pytest.mark.parametrize(("overlap", "started"), [("skip", 1), ("allow", MAX_UNFINISHED)])
def test_overlap_has_a_limit_and_one_slow_run_causes_one_notice_an_hour(overlap, started):
    ledger, published = Ledger(1), nightly("2027-01-01T11:59:30Z", cron="* * * * *", overlap=overlap)
    for minute in range(120):
        ledger = by_clock(ledger, published, unix("2027-01-01T12:00Z") + 60 * minute)
    assert [state for _, state in decided(ledger)] == ["starting"] * started + ["skipped"] * (120 - started)
    assert len({each.notice for each in ledger.open[started:]}) == 2


def test_a_trigger_needs_no_clock_and_is_missed_when_it_is_stale_or_its_schedule_is_gone():
    firing, paused = Firing(id="m", cause="manual", due=1000, state="pending", revision=""), nightly()
    paused = Published(replace(paused.schedule, paused=True), "r1", None)
    assert by_clock(Ledger(1), paused, unix("2027-01-02T02:00Z")) == Ledger(1)
    for published, now, state in [(paused, 1001, "starting"), (paused, 1001 + HOUR, "missed"), (None, 1001, "missed")]:
        ledger = by_trigger(Ledger(1), published, firing, 7, now)
        assert (decided(ledger), ledger.triggered) == ([("m", state)], 7)
