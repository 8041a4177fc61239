import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggsim.scenarios.files.numbers import parse_numbers
from aggsim.simulator.base.errors import InputError


def parse(*cells, **keys):
    return parse_numbers(cells, lambda cell: f"cell {cell}", **keys).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-0.25"),
        ("1,234.5", "-.25"),
        ("1234,5", "-0,25"),
        ("1.234,5", "\N{MINUS SIGN}0,25"),
        ("1\N{NO-BREAK SPACE}234,5", "-2,5E-01"),
        ("1'234.5", "-25e-2"),
    ],
)
def test_regional_forms_give_the_same_numbers(cells):
    assert parse(*cells) == [1234.5, -0.25]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_a_decimal_comma_loses_no_digit(values):
    assert parse(*(repr(value).replace(".", ",") for value in values), decimal=",") == values


def test_other_cells_settle_a_doubtful_mark():
    assert parse("1,234", "0,5") == [1.234, 0.5]
    assert parse("1,234", "0.5") == [1234, 0.5]


def test_a_mark_that_nothing_settles_is_asked_for():
    with pytest.raises(InputError, match=r"cell 1: .*'1,234'.*set decimal"):
        parse("7", "1,234")
    with pytest.raises(InputError, match="set decimal"):
        parse("1.234", point_is_usual=False)
    assert parse("1.234") == [1.234]


@pytest.mark.parametrize("cell", ["1_000", "0,5", "12 kg", "#DIV/0!", "1.2.3"])
def test_what_is_no_number_is_refused(cell):
    with pytest.raises(InputError, match=r"cell 1: .* is not a number"):
        parse("0.5", cell)


def test_missing_values_become_nan():
    assert np.isnan(parse("", "NA", "n/a", "NaN", "null")).all()
