from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from memtrial.report import charts


@given(st.lists(st.integers(-(10**9), 10**9).map(lambda n: n / 10**5), max_size=5))
def test_a_linear_axis_holds_zero_and_every_value(values):
    axis = charts.linear("", values)
    assert all(axis.low - 1e-9 <= value <= axis.high + 1e-9 for value in [0, *values])
    assert 2 <= len({name for _, name in axis.ticks}) == len(axis.ticks) <= 6


@given(st.lists(st.floats(1e-8, 1e10), min_size=1, max_size=5), st.sampled_from([2, 10]))
def test_a_logarithmic_axis_holds_every_value_and_tick(values, base):
    axis = charts.logarithmic("", values, base)
    assert all(0 < axis.at(value) < 100 for value in values)
    assert all(axis.low <= value <= axis.high for value, _ in axis.ticks)
    assert 2 <= len(axis.ticks) <= 6


def test_ticks_are_short_and_true():
    values = (0, 0.0002, 0.25, 100, 2048, 20_000, 3e6, -0.2)
    assert [*map(charts.short, values)] == [
        "0",
        "0.0002",
        "0.25",
        "100",
        "2,048",
        "20k",
        "3M",
        "-0.2",
    ]
    assert [*map(charts.dollars, (0, 0.003, 0.1, 5))] == ["$0", "$0.003", "$0.10", "$5"]


@given(st.text("aW記 -", max_size=80), st.integers(2, 30))
def test_wrapping_keeps_every_character_within_the_width(text, most):
    lines = charts.wrap_text(text, most)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(charts.text_width(line) <= most for line in lines)


def test_a_wide_character_takes_the_room_of_two_letters():
    assert charts.wrap_text("記憶検索 one two", 7) == ["記憶検", "索 one", "two"]


def test_a_tag_that_would_cover_another_point_is_left_out():
    places = {"crowded": (0.5, 0.5), "last": (0.52, 0.5), "above": (0.5, 0.7)}
    points = [charts.Point(*place, "", tag=tag) for tag, place in places.items()]
    plot = charts.Plot("", charts.shares(), charts.shares(), [charts.Series("", 0, points)])
    assert [point.tag for _, point in plot.tags] == ["last", "above"]


def test_levels_that_would_overlap_share_a_label():
    levels = [(0, "none"), (0.99, "full"), (1, "oracle")]
    plot = charts.Plot("", charts.shares(), charts.shares(), [], levels)
    assert plot.level_labels == [(1, "oracle, full"), (0, "none")]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_the_names_of_lines_keep_their_order_apart_and_within_the_plot(ends):
    series = [charts.Series(str(y), 0, [charts.Point(1, y, "")]) for y in ends]
    names = charts.Plot("", charts.shares(), charts.shares(), series).line_names
    assert [each.points[0].y for each, _ in names] == sorted(ends)
    heights = [height for _, height in names]
    assert heights[0] >= 0 and heights[-1] <= 100
    assert all(above - below > 4 for below, above in pairwise(heights))
