import asyncio
import itertools
import random

import pytest
from support.simulated_search import NOISES, keep_if_better, rates, score_coverage, search

from dage_nb.data.contest import Contest, confirm
from dage_nb.data.readings import figure, last_number
from dage_nb.data.statistics import critical_value, is_gain, score_of, ties


@pytest.mark.parametrize(
    ("tail", "degrees", "tabled"),
    [(0.025, 1, 12.706), (0.025, 2, 4.303), (0.005, 9, 3.250), (0.025, 10**6, 1.962)],
)
def test_critical_values_are_those_of_the_tables(tail, degrees, tabled):
    assert critical_value(tail, degrees) == pytest.approx(tabled, abs=0.001)


@pytest.mark.parametrize("noise", NOISES)
def test_a_search_reports_real_gains_and_no_others(noise):
    false, found, _ = rates(search, noise, 60)
    assert false <= 0.02
    assert found >= 0.9
    assert rates(keep_if_better, noise, 60)[0] > 0.8


@pytest.mark.parametrize("kind", ["right or wrong", "5 samples a row", "any number"])
def test_the_interval_of_a_score_covers_the_truth(kind):
    assert 0.93 <= score_coverage(kind, 300) <= 0.98


def test_rows_that_all_agree_leave_room_for_doubt():
    assert score_of([1.0] * 10).low == pytest.approx(0.722, abs=0.001)
    assert not is_gain([1.0] * 3, 0.025)
    assert is_gain([1.0] * 6, 0.025)


def test_a_grid_of_pure_noise_is_a_tie():
    draw = random.Random(1).random
    grids = [[[float(draw() < 0.7) for _ in range(40)] for _ in range(6)] for _ in range(100)]
    assert sum(all(ties(grid)) for grid in grids) >= 93


def scripted(log, name, values):
    async def measure(seed):
        log.append((name, seed))
        return next(values)

    return measure


def test_a_metric_without_noise_is_measured_once_for_each_attempt():
    log, contest = [], Contest(itertools.count())
    start = scripted(log, "start", itertools.repeat(5))
    asyncio.run(contest.begin(start))
    assert asyncio.run(contest.judge(scripted(log, "attempt", iter([6])), start)) == (6, True)
    assert [name for name, _ in log] == ["start"] * 3 + ["attempt"]


def test_a_confirmation_alternates_and_gives_each_pair_a_seed():
    log = []
    start = scripted(log, "start", itertools.cycle([1, 2]))
    winner = scripted(log, "winner", itertools.cycle([11, 12, 13]))
    assert asyncio.run(confirm(start, winner, itertools.count(), is_exact=False)).is_real
    assert log[:4] == [("start", 0), ("winner", 0), ("winner", 1), ("start", 1)]


def test_a_winner_that_brought_noise_into_an_exact_metric_needs_the_whole_test():
    start = scripted([], "start", itertools.repeat(5))
    winner = scripted([], "winner", itertools.cycle([6, 7, 2, 3, 8]))
    assert not asyncio.run(confirm(start, winner, itertools.count(), is_exact=True)).is_real


@pytest.mark.parametrize(
    ("output", "number"),
    [
        ("log\nloss: 1.5e-3\n\n", 0.0015),
        ("score=-4", -4),
        ("\ufeff12\r\n", 12),
        ("10%\r\x1b[32m.5\x1b[0m", 0.5),
        ("3,0.53", 0.53),
        ("\N{MINUS SIGN}2", -2),
    ],
)
def test_a_metric_is_the_number_that_ends_its_last_line(output, number):
    assert last_number(output) == number


@pytest.mark.parametrize(
    "output", ["", "5\ndone", "nan", "1e999", "1,234.5", "0,53", "1:07", "v1.2.3", "12 ms", "sha9"]
)
def test_anything_else_is_no_number(output):
    with pytest.raises(ValueError, match=r"printed nothing|plain number"):
        last_number(output)


def test_a_figure_has_the_digits_that_a_difference_needs():
    assert figure(0.99790123) == "0.9979"
    assert figure(0.99790123, 0.00001) == "0.9979012"
    assert figure(1234567) == "1234567"
