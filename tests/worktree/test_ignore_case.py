"""`core.ignoreCase`, with git as the reference."""

import pytest
from worktree.trees import create_repository, needs_git, record_changes, run_git, write_files

pytestmark = needs_git


@pytest.mark.parametrize("ignore_case", ["true", "false"])
@pytest.mark.parametrize("subdirectory", ["", "src"])
def test_all_ignore_files_obey_ignore_case(repo, ignore_case, subdirectory):
    run_git(repo, "config", "core.ignoreCase", ignore_case)
    write_files(repo, {".git/info/exclude": "*.tmp\n"})
    files = dict.fromkeys(["src/A.LOG", "src/Build/out", "src/x.TMP", "src/new.py"], "")
    changes = record_changes(repo / subdirectory, lambda: write_files(repo, files))
    assert set(changes) == set(run_git(repo / subdirectory, "ls-files", "-o", "--exclude-standard").decode().split())
    assert len(changes) == (1 if ignore_case == "true" else 4)


def test_nested_repository_has_its_own_setting(repo):
    run_git(repo, "config", "core.ignoreCase", "true")
    run_git(create_repository(repo / "nested"), "config", "core.ignoreCase", "false")
    assert record_changes(repo, lambda: write_files(repo, {"A.LOG": "", "nested/A.LOG": ""})) == {"nested/A.LOG": "add"}


def test_tracked_file_in_another_case_is_not_ignored(repo):
    run_git(repo, "config", "core.ignoreCase", "true")
    run_git(write_files(repo, {"build/keep.log": "one"}), "add", "-f", "build/keep.log")
    (repo / "build").rename(repo / "Build")
    assert record_changes(repo, lambda: write_files(repo, {"Build/keep.log": "two"})) == {"Build/keep.log": "mod"}
