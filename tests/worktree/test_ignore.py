import random

import pytest
from worktree.trees import needs_git, record_changes, run_git, write_files

pytestmark = needs_git


@pytest.mark.parametrize("ignore_case", ["false", "yes"])
@pytest.mark.parametrize("seed", range(25))
def test_ignore_rules_agree_with_git(tmp_path, seed, ignore_case):
    rng = random.Random(seed)
    directories, names = (
        ["a", "b", "B", ".c"],
        ["x", "X.PY", "x.py", "é.py", "É.py", "a1", "y ", "#z", "!z", "{x}", "[", "A1", "-"],
    )
    wildcards = [
        "*",
        "*",
        "**",
        "**",
        "***",
        "*.py",
        "?",
        "[a-b]",
        "[!a]",
        "[^x]*",
        "[[:upper:]]*",
        "y\\ ",
        "\\#z",
        "\\!z",
    ]

    def generate_pattern():
        body = "/".join(rng.choices(directories * 3 + names + wildcards, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "/", "!", "!/"]) + body + rng.choice(["", "", "", "/", "  ", "\r", "\\"])

    run_git(tmp_path, "init")
    run_git(tmp_path, "config", "core.ignoreCase", ignore_case)
    rules = {
        f"{directory}.gitignore": "\n".join(generate_pattern() for _ in range(6)) for directory in ("", "a/", "a/b/")
    }
    files = {"/".join([*rng.choices(directories, k=rng.randrange(4)), rng.choice(names)]): "" for _ in range(80)}
    detected = record_changes(tmp_path, lambda: write_files(tmp_path, rules | files))
    assert set(detected) == set(run_git(tmp_path, "ls-files", "-zo", "--exclude-standard").decode().split("\0")[:-1]), (
        rules
    )
