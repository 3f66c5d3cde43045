from dage_nb.runtime.item_preview import item_preview
from dage_nb.store.secrets import Secrets

SECRET = "sk-0123456789abcdefghij"
SECRETS = Secrets({"API_KEY": SECRET})


def test_text_stays_as_it_is_and_a_row_is_json():
    values = ("a.txt", 3, None, {"name": "Zoë", "n": 1}, [[1], {"a": True}])
    assert [item_preview(value, SECRETS) for value in values] == [
        *("a.txt", "3", "null"),
        *('{"name": "Zoë", "n": 1}', '[[1], {"a": true}]'),
    ]


def test_a_long_value_is_cut_and_leaves_no_piece_of_a_secret():
    assert item_preview("x" * 990 + SECRET, SECRETS) == "x" * 990 + "…"
    assert len(item_preview([[0] * 10_000] * 1_000_000, SECRETS)) == 1001


def test_a_value_that_has_no_text_is_named_by_its_type():
    assert item_preview({(1, 2): 3}, SECRETS) == "<dict>"
