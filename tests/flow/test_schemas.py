import subprocess
import sys

import pytest

from dage_nb.flow.schemas import idle_keywords, schema_problem


@pytest.mark.parametrize("bound", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_nan_meets_no_bound(bound):
    schema = {"properties": {"accuracy": {bound: 0.9}}}
    assert "$.accuracy, nan" in schema_problem(schema, {"accuracy": float("nan")})


def test_the_cause_survives_a_long_value():
    assert schema_problem({"type": "object"}, ["x"] * 500).endswith("is not of type 'object'")


def test_keys_that_check_nothing_are_named():
    schema = {"title": "T", "level": "string", "properties": {"tags": {"items": {"enums": [1]}}}}
    first, second = idle_keywords(schema)
    assert '"level"' in first and "`properties`" in first
    assert 'Did you mean "enum"' in second


def test_a_slow_optional_import_waits_until_its_format_is_checked(tmp_path):
    (tmp_path / "rfc3987_syntax.py").write_text("def is_valid_syntax(_, text): return text == 'ok'")
    program = """if True:
        import sys
        sys.modules["rfc3987"] = None  # jsonschema would prefer it
        from dage_nb.flow.schemas import check_schema
        check_schema({"type": "object"})
        assert "rfc3987_syntax" not in sys.modules
        from jsonschema import FormatChecker
        assert [FormatChecker().conforms(text, "iri") for text in ("ok", "no")] == [True, False]
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
