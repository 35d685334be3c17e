"""Word highlights and truncation markers."""

import random
import re
from html import unescape

from otel_agent_diff.compare.model import FieldChange
from otel_agent_diff.report.html.inline_diff import render_change


def render_sides(baseline, candidate, max_length=300, part="text"):
    return [str(side) for side in render_change(FieldChange(part, "", "changed", baseline, candidate), max_length)]


def test_adjacent_changed_words_form_one_highlight():
    baseline, candidate = render_sides("refund the full amount of 49.9 today", "refund only a part of 74.85 today")
    assert baseline == "refund <del>the full amount</del> of <del>49.9</del> today"
    assert candidate == "refund <ins>only a part</ins> of <ins>74.85</ins> today"


def test_string_is_quoted_but_number_is_not():
    assert [unescape(side) for side in render_sides("5", 5, part="arguments")] == ['"5"', "5"]


def test_only_change_is_highlighted_in_long_text():
    prefix, suffix = "lorem ipsum " * 50_000, " dolor sit amet" * 50_000
    baseline, candidate = render_sides(prefix + "yes" + suffix, prefix + "no, not ever" + suffix)
    assert re.findall("<del>(.*?)</del>", baseline) == ["yes"]
    assert re.findall("<ins>(.*?)</ins>", candidate) == ["no, not ever"]
    assert "characters the same" in baseline
    assert len(baseline) < 1_000


def test_every_character_is_shown_or_counted():
    rng = random.Random(1)
    for _ in range(300):
        words = rng.choices(["a", "bb", "<c>", "日本", "\n", " ", " ", "x" * 90], k=rng.choice([0, 3, 60, 900]))
        edited = [rng.choice(["", "new "]) if rng.random() < rng.choice([0.002, 0.2]) else word for word in words]
        texts = "".join(words), "".join(edited)
        for text, side in zip(texts, render_sides(*texts, rng.choice([300, 2_000])), strict=True):
            counts = [int(count.replace(",", "")) for count in re.findall(r'<span class="truncation">([\d,]+)', side)]
            visible_text = unescape(re.sub(r"<span.*?</span>|</?(ins|del)>", "", side))
            assert len(visible_text) + sum(counts) == len(text)
            assert counts or visible_text == text
