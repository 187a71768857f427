"""Against a clock of the test's own: commits of 4 ms, each as soon as the wait allows."""

import pytest

from streams.kafka.marker_wait import BACK_OFF_SECONDS, MOST_SECONDS, MarkerWait


def back_offs(wait, markers_seconds, commits, now=0.0):
    count = 0
    for _ in range(commits):
        too_soon = (pause := wait.left(now)) < markers_seconds
        began, now = now + pause, now + pause + 0.004 + too_soon * BACK_OFF_SECONDS
        wait.note_commit(began, now)
        count += too_soon
    return count


def test_a_broker_that_is_never_late_costs_no_wait():
    back_offs(wait := MarkerWait(), 0, 100)
    assert wait.seconds == 0


@pytest.mark.parametrize("markers_seconds", [0.001, 0.004, 0.008])
def test_the_wait_settles_just_above_what_the_markers_take(markers_seconds):
    assert back_offs(wait := MarkerWait(), markers_seconds, 1000) < 50
    assert wait.seconds < markers_seconds + 0.004


def test_the_wait_is_bounded():
    back_offs(wait := MarkerWait(), 1, 100)
    assert wait.seconds == MOST_SECONDS


def test_a_slow_commit_after_a_lull_is_not_taken_for_a_back_off():
    wait = MarkerWait()
    for second in range(5):
        wait.note_commit(second, second + 0.1)
    assert wait.seconds == 0
