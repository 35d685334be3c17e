"""Naming and writing baseline files."""

import os
import random
import re

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff.baselines.store import build_file_stem, generate_available_paths, save_baselines


def test_save_keeps_all_baselines_when_interrupted(tmp_path, monkeypatch):
    cards = [build_trace(make_call("pay", {"amount": amount})).build_card() for amount in (1, 2, 3)]
    paths = save_baselines(cards[:2], [], generate_available_paths(tmp_path, "pay"))
    original_files = {path: path.read_bytes() for path in paths}

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_baselines(cards[2:], paths, iter(()))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


def test_file_stems_are_portable_and_unique():
    """Stems are lowercase, so they do not collide on a case-insensitive file system either."""
    fragments, rng = ["a", "A", "-", "--", "/", "..", "é", "\0", "con", "[1]", ".2", "x" * 70], random.Random(0)
    labels = {"".join(rng.choices(fragments, k=rng.randrange(5))) for _ in range(3000)}
    labels |= set(map(build_file_stem, labels))
    stems = set(map(build_file_stem, labels))
    assert len(stems) == len(labels)
    assert "con" not in stems
    assert [stem for stem in stems if not re.fullmatch(r"[a-z0-9_-]{1,79}", stem)] == []
