import pytest

from dage_nb.flow.child_names import any_item, declared_name, is_part_of, renamed, without_try


@pytest.mark.parametrize(
    ("name", "is_part"),
    [
        ("fix[1]", True),
        ("fix[1]/step", True),
        ("fix[1][0]", True),
        ("fix[1]#2/step", True),
        ("_autofix_fix[1]", True),
        ("_autofix__recheck_fix[1]@other", True),
        ("_recheck_lint@fix[1]", True),
        ("prefix[1]", False),
        ("_autofix_prefix[1]", False),
        ("outer/fix[1]", False),
        ("fix[10]", False),
        ("fix", False),
    ],
)
def test_a_part_is_told_from_a_name_that_only_looks_alike(name, is_part):
    assert is_part_of(name, "fix[1]") is is_part


def test_renaming_a_node_leaves_a_child_whose_name_ends_alike():
    assert renamed("_autofix_a[1]/data[1]", "a[1]", "a[0]") == "_autofix_a[0]/data[1]"
    assert renamed("a/data", "a", r"b\1") == r"b\1/data"


def test_a_name_leads_back_to_its_declared_node():
    assert [declared_name(name) for name in ("a.b", "a[3]/b", "a#2/b")] == ["a.b", "a", "a"]
    assert (without_try("a#2/b#3"), any_item("a[3]/b[10]")) == ("a#2/b", "a[]/b[]")
