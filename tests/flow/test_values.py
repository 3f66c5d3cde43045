import pytest

from dage_nb.flow.values import as_text, scalar


@pytest.mark.parametrize(
    "text", ["3.10", "no", "on", "010", "2026-01-02", "true", "1e3", "-0", "3"]
)
def test_a_word_is_spelt_the_same_after_typing(text):
    assert as_text(scalar(text)) == text
