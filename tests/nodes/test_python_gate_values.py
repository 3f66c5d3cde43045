import pytest

from dage_nb import Flow

PRELUDE = """import doctest, os, subprocess, numpy as np, pandas as pd, polars as pl, pyarrow as pa, pytest
df = pd.DataFrame({"price": [1, -2, 3], "stock": [0, 5, 5]}, index=["tea", "jam", "oil"])
"""


def gate(value):
    return Flow(autofix=False).add("g", role="gate", code=PRELUDE + value).run()


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("df.price > 0", "not true for 1 of 3 rows: jam"),
        ("(df > 0).all()", "not true for 2 of 2 rows: price, stock"),
        ("df > 0", "2 of 3 rows: tea, jam; in the columns price, stock"),
        ("df.index == 'tea'", "2 of 3 rows: 1, 2"),
        ("np.arange(1000) < 100", "900 of 1,000 rows: 100, 101, 102, 103, 104 and 895 more"),
        ("np.array([[True, True], [True, False]])", "1 of 2 rows: 1"),
        ("np.array(False)", "its value is False"),
        ("pd.Series([1, None], dtype='Int64') > 0", "1 of 2 rows: 1"),
        ("pd.Series([None], dtype='Int64') > 0", "1 of 1 rows: 0"),
        ("pd.Series(['a', None], dtype=object).str.contains('a')", "1 of 2 rows: 1"),
        ("pd.NA", "<NA>"),
        ("pl.Series([1, -1, None]) > 0", "2 of 3 rows: 1, 2"),
        (
            "pl.DataFrame({'a': [1, -1]}).select(pl.col('a') > 0)",
            "1 of 2 rows: 1; in the columns a",
        ),
        ("pa.array([True, False])", "1 of 2 rows: 1"),
        ("pa.scalar(False)", "its value is False"),
        ("[price > 0 for price in df.price]", "1 of 3 items: 1"),
        ("(price > 0 for price in df.price)", "never ran: put it in `all(…)`"),
        ("map(bool, df.stock)", "never ran: put it in `all(…)`"),
        ("subprocess.run(['sh', '-c', 'exit 4'])", "`sh -c exit 4` exited with status 4"),
        ("[subprocess.run(['true']), subprocess.run(['false'])]", "`false` exited with status 1"),
        ("pytest.ExitCode.TESTS_FAILED", "pytest exited with status 1"),
        ("doctest.TestResults(1, 4)", "1 of 4 doctests failed"),
        ("doctest.TestResults(0, 0)", "no doctest ran"),
        ("{'priced': False, 'stocked': True}", "False for priced"),
        ("df.price.min() > 0, 'a price is negative'", "False: a price is negative"),
        ("os.system('false')", "gave status 256"),
        ("subprocess.run(['false']).returncode", "gave status 1"),
    ],
)
def test_a_value_that_says_no_fails_and_says_where(project, value, reason):
    assert reason in gate(value)["g"].reason


@pytest.mark.parametrize(
    "value",
    [
        "None",
        "assert len(df)",
        "df.price != 0",
        "np.float64(1) > 0",
        "df[df.price > 9].empty",
        "True, 'fine'",
        "{'priced': True}",
        "os.system('true')",
        "subprocess.run(['true'])",
        "pytest.ExitCode.OK",
    ],
)
def test_none_truth_and_a_passing_result_pass(project, value):
    run = gate(value)
    assert (run.ok, run.warnings) == (True, [])


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("'FAIL'", "End with a comparison"),
        ("len(df)", "End with a comparison"),
        ("0", "End with a comparison"),
        ("np.float64(0)", "End with a comparison"),
        ("object()", "End with a comparison"),
        ("df[df.price < 0]", "len(…) == 0"),
        ("df[df.price > 9]", "len(…) == 0"),
        ("df.stock", "len(…) == 0"),
        ("pl.DataFrame({'a': [0]})", "len(…) == 0"),
        ("pa.table({'a': [0]})", "len(…) == 0"),
        ("[0, False]", "len(…) == 0"),
        ("{'passed': False, 'rows': 3}", "with a comparison"),
        ("[]", "nothing was checked"),
        ("df[df.price > 9].price > 0", "nothing was checked"),
        ("if len(df):\n    len(df) > 99", "nothing reads the result of `len(df) > 99`"),
        ("len(df) > 99\nlen(df) > 0", "Put `assert` before it"),
    ],
)
def test_any_other_value_fails_with_advice_and_is_not_repaired(project, value, advice):
    assert advice in Flow().add("g", role="gate", code=PRELUDE + value).run()["g"].reason
    assert project.asked() == []


def test_expect_judges_a_value_that_is_data(project):
    schema = {"properties": {"bad": {"maximum": 0}}}
    for bad in (0, 1):
        run = (
            Flow(autofix=False).add("g", role="gate", code=f"{{'bad': {bad}}}", expect=schema).run()
        )
        assert run.ok == (not bad)


def test_a_repair_reads_what_a_failed_process_captured(project):
    code = "import subprocess\nsubprocess.run('echo cause-$((6*7)); false', shell=True, capture_output=True)"
    Flow().add("g", role="gate", code=code).run()
    assert "cause-42" in project.prompt("_autofix_g")
