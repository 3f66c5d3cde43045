import pytest

from dage_nb.flow.conditions import parse_condition
from dage_nb.flow.references import parse_template


def holds(text, **values):
    return parse_condition(parse_template(text)).holds(lambda reference: values[reference.name])


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("${vars.x} == success", "success", True),
        ("${vars.x} == all done", "all done", True),
        ("${vars.x} != 'a b'", "a b", False),
        ("${vars.x} > 9", "10", True),
        ("${vars.x} == 1", "1.0", True),
        ("${vars.x} == '3.1'", "3.10", False),
        ("${vars.x} == 9007199254740993", "9007199254740992", False),
        ("${vars.x} >= 8", "unknown", False),
        ("${vars.x} < 8", "", False),
        ("${vars.x} == true", "True", True),
        ("${vars.x} == null", "", True),
        ("${vars.x} contains 'b c'", "a b c", True),
        ("'v${vars.x}' == v1", "1", True),
        ("!${vars.x}", "off", True),
        ("!(${vars.x} == a)", "a", False),
        ("1 || 0 && 0", "", True),
        ("(1 || 0) && 0", "", False),
        ("${vars.x} == don't", "don't", True),
    ],
)
def test_a_condition_means_what_it_says(text, x, expected):
    assert holds(text, x=x) is expected


@pytest.mark.parametrize("value", ["", " ", "false", "False", "0", "0.0", "no", "off", "null"])
def test_these_are_false(value):
    assert not holds("${vars.x}", x=value)


@pytest.mark.parametrize("value", ["no || 1", "' || '1", "a) || (1", "ok == ok"])
def test_a_value_cannot_change_the_expression(value):
    assert not holds("${vars.x} == ok", x=value)
    assert not holds("'${vars.x}' == 'ok'", x=value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(1 ==", "ends where a value"),
        ("(1", "never closed"),
        ("'a == b", "never closed"),
        ("a = b", "write =="),
        ("a == b and c == d", "write &&"),
        ("a == b == c", "stands where"),
        ("not a", "stands where"),
        ("a == “b”", "curly"),
        ("(" * 5000 + "1" + ")" * 5000, "100 deep"),
        ("!" * 5000 + "1", "100 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_one_that_does_not_parse_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        holds(text)
