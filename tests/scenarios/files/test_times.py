from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggsim import InputError
from aggsim.scenarios.files.times import is_date, moments_s

SPELLINGS = [
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M",
    "%d. %m. %Y, %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d-%m-%Y %H:%M:%S",
    "%d %b %Y %H:%M",
    "%d-%b-%y %H:%M",
    "%B %d, %Y %H:%M",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%H:%M %d/%m/%Y",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y.%m.%d_%H:%M",
]


@given(st.integers(0, 15_000_000), st.sampled_from(SPELLINGS))
def test_a_month_of_days_is_read_in_any_spelling(minutes, spelling):
    start = datetime(2000, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)
    moments = [start + timedelta(days=day) for day in range(0, 30, 3)]
    cells = [moment.strftime(spelling) for moment in moments]
    assert all(map(is_date, cells))
    assert moments_s(cells, str).tolist() == [moment.timestamp() for moment in moments]


def test_an_order_in_doubt_is_asked_for():
    cells = ["01/02/2024", "01/03/2024"]
    with pytest.raises(InputError, match=r"2024-02-01 or 2024-01-02; set task\.date_order"):
        moments_s(cells, str)
    days = [(b - a) / 86400 for a, b in (moments_s(cells, str, order) for order in ("dmy", "mdy"))]
    assert days == [29, 1]


@pytest.mark.parametrize("cell", ["1 Jan 1970 02:00 GMT+0100", "1970/01/01 00:00 -01:00"])
def test_offsets(cell):
    assert moments_s([cell], str).tolist() == [3600]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "01/13/2024"], "is not a date"),
        (["2024/03/01", "08:00"], "1: '08:00' is not a date"),
        (["2024/03/31 01:30 CET", "2024/03/31 03:00 CEST"], "CEST and CET"),
        (["20/03/24"], "may be"),
    ],
)
def test_refusals(cells, message):
    with pytest.raises(InputError, match=message):
        moments_s(cells, str)


@pytest.mark.parametrize("text", ["May", "t45", "08:00", "2024", "3/4", "sat", "", "row 1", "1,5"])
def test_names_and_numbers_are_no_dates(text):
    assert not is_date(text)
