import pytest

from somgate.portal.export import cell


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\uff1d1"])
def test_a_cell_that_starts_like_a_formula_is_marked_as_text(text):
    assert cell(text) == f"'{text}"


@pytest.mark.parametrize(
    ("text", "written"), [("\t=1", "\\t=1"), ("a\r\n=1", "a\\r\\n=1"), ("\u202eab", "\\u202eab"), ("Å 🌉=", "Å 🌉=")]
)
def test_only_characters_that_do_not_print_are_spelt_out(text, written):
    assert cell(text) == written
