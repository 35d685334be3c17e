import hashlib
import os
import shutil
import sys

import pytest
from worktree.trees import (
    FILES,
    GIT_EXECUTABLE,
    OLD_MTIME,
    backdate_index,
    commit_all,
    create_repository,
    needs_git,
    record_changes,
    run_git,
    write_files,
)

from otel_agent_diff.worktree.snapshot import WorktreeSnapshot

pytestmark = needs_git

TREE_KINDS = ["repository", "just committed", "subdirectory", "plain", "ignored", "no git", "sha256", "split", "linked"]


@pytest.fixture(params=TREE_KINDS)
def tree(request, tmp_path, monkeypatch):
    root = write_files(tmp_path / "tree", FILES, OLD_MTIME)
    match request.param:
        case "repository":
            backdate_index(commit_all(root))
        case "just committed":
            commit_all(root)
        case "subdirectory":
            backdate_index(commit_all(tmp_path))
        case "ignored":
            create_repository(tmp_path, {".gitignore": "tree/\n*.txt\n"})
        case "no git":
            commit_all(root)
            monkeypatch.setenv("PATH", "")
        case "sha256":
            backdate_index(commit_all(root, "--object-format=sha256"))
        case "split":
            run_git(commit_all(root), "update-index", "--split-index", "--index-version=4")
            backdate_index(root)
        case "linked":
            run_git(commit_all(root), "worktree", "add", tmp_path / "linked")
            return tmp_path / "linked"
    return root


def test_changes_include_hash_and_size(tree):
    snapshot = WorktreeSnapshot(tree)
    write_files(tree, {"a.txt": "new", "new/d.txt": "", "x.log": "", "src/build/y": ""})
    (tree / "src/b.py").rename(tree / "src/e.py")
    detected = [(change.path, change.change, change.sha256, change.size) for change in snapshot.find_changes()]
    assert detected == [
        ("a.txt", "mod", hashlib.sha256(b"new").hexdigest(), 3),
        ("new/d.txt", "add", hashlib.sha256(b"").hexdigest(), 0),
        ("src/b.py", "del", None, None),
        ("src/e.py", "add", hashlib.sha256(b"two\n").hexdigest(), 4),
    ]


def test_rewrite_with_same_content_is_no_change(tree):
    def modify_tree():
        write_files(tree, FILES)
        (tree / "a.txt").chmod(0o755)

    assert record_changes(tree, modify_tree) == {}


def test_change_is_detected_with_same_size_and_mtime(tmp_path):
    commit_all(write_files(tmp_path, FILES, OLD_MTIME))
    write_files(tmp_path, {"untracked": "one\n"}, OLD_MTIME)
    edits = {"a.txt": "uno\n", "untracked": "uno\n"}
    assert record_changes(tmp_path, lambda: write_files(tmp_path, edits, OLD_MTIME)) == dict.fromkeys(edits, "mod")


def test_changes_are_relative_to_worktree_not_last_commit(tree):
    write_files(tree, {"a.txt": "dirty", "src/b.py": "dirty", "untracked": ""})
    (tree / "src/deep/c.py").unlink()
    original_files = {name: FILES[name] for name in ("a.txt", "src/deep/c.py")}
    assert record_changes(tree, lambda: write_files(tree, original_files)) == {"a.txt": "mod", "src/deep/c.py": "add"}


def test_file_and_directory_can_replace_each_other(tree):
    def modify_tree():
        (tree / "a.txt").unlink()
        shutil.rmtree(tree / "src")
        write_files(tree, {"a.txt/x": "", "src": ""})

    expected = {"a.txt": "del", "a.txt/x": "add", "src": "add", "src/b.py": "del", "src/deep/c.py": "del"}
    assert record_changes(tree, modify_tree) == expected


def test_deleted_root_deletes_all_files(tree):
    assert record_changes(tree, lambda: shutil.rmtree(tree)) == dict.fromkeys(FILES, "del")


def test_root_must_exist_by_end_of_run(tmp_path):
    assert record_changes(tmp_path / "new", lambda: write_files(tmp_path, {"new/a": ""})) == {"a": "add"}
    with pytest.raises(OSError, match="typo is not a readable directory"):
        record_changes(tmp_path / "typo", lambda: None)


def test_ignore_rule_change_neither_adds_nor_deletes_files(tree):
    write_files(tree, {"old.log": "", "build/old": "", "notes/untracked": ""})
    edits = {
        ".gitignore": "src/\nnotes/\n",
        "src/b.py": "edited",
        "new.log": "",
        "cache/.gitignore": "*",
        "cache/x": "",
    }
    assert record_changes(tree, lambda: write_files(tree, edits)) == {
        ".gitignore": "mod",
        "src/b.py": "mod",
        "new.log": "add",
    }


def test_symlinks_are_files_and_are_not_followed(tree, tmp_path_factory):
    outside = write_files(tmp_path_factory.mktemp("outside"), {"c.py": "three\n"})
    (tree / "out").symlink_to(outside)
    (tree / "file").symlink_to(outside / "c.py")

    def modify_tree():
        write_files(outside, {"c.py": "edited", "more": ""})
        shutil.rmtree(tree / "src/deep")
        (tree / "src/deep").symlink_to(outside)
        (tree / "loop").symlink_to("loop")

    assert record_changes(tree, modify_tree) == {"loop": "add", "src/deep": "add", "src/deep/c.py": "del"}


def test_pipes_are_not_files(tree):
    os.mkfifo(tree / "src/.gitignore")
    assert record_changes(tree, lambda: ((tree / "a.txt").unlink(), os.mkfifo(tree / "a.txt"))) == {"a.txt": "del"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
@pytest.mark.parametrize("file_count", [1, 60])
def test_file_names_may_contain_any_bytes(tmp_path, file_count):
    names = [
        f"{name}{index}"
        for name in (os.fsdecode(b"caf\xe9"), "é\n\t", "H *", ":(x)", "-v")
        for index in range(file_count)
    ]
    create_repository(tmp_path, dict.fromkeys(names, "one"))
    assert record_changes(tmp_path, lambda: write_files(tmp_path, dict.fromkeys(names, "one") | {names[0]: "two"})) == {
        "caf\\xe90": "mod"
    }


def test_directories_can_be_excluded_after_snapshot(tree):
    snapshot = WorktreeSnapshot(tree, [tree / "cards", tree])
    write_files(tree, {"cards/1": "", "src/b.py": "", "cards2": ""})
    assert [change.path for change in snapshot.find_changes([tree / "src"])] == ["cards2"]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["add -A"], {"a.txt": "mod"}),
        (["commit -am edit", "gc --prune=now"], {"a.txt": "mod"}),
        (["stash"], {"src/b.py": "mod"}),
        (["stash", "stash pop"], {"a.txt": "mod"}),
        (["checkout -- a.txt"], {}),
        (["rm -r --cached ."], {"a.txt": "mod"}),
        (["checkout -b other", "mv src/deep/c.py c.py"], {"a.txt": "mod", "c.py": "add", "src/deep/c.py": "del"}),
    ],
)
def test_git_commands_count_only_through_file_changes(repo, commands, expected):
    def modify_tree():
        write_files(repo, {"a.txt": "edited"})
        for command in commands:
            run_git(repo, *command.split())

    write_files(repo, {"src/b.py": "dirty"})
    assert record_changes(repo, modify_tree) == expected


def test_changes_are_detected_after_repository_is_deleted(repo):
    assert record_changes(repo, lambda: (shutil.rmtree(repo / ".git"), write_files(repo, FILES | {"a.txt": ""}))) == {
        "a.txt": "mod"
    }


def test_changes_are_detected_with_corrupt_index(repo):
    write_files(repo, {".git/index": "damaged"})
    assert record_changes(repo, lambda: write_files(repo, FILES | {"a.txt": ""})) == {"a.txt": "mod"}


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_changes_are_detected_despite_index_flag(repo, flag):
    run_git(repo, "update-index", flag, "a.txt")
    assert record_changes(backdate_index(repo), lambda: write_files(repo, {"a.txt": "edited"})) == {"a.txt": "mod"}


def test_changes_are_detected_in_sparse_checkout(repo):
    run_git(repo, "sparse-checkout", "set", "--cone", "--sparse-index", "other")
    edits = {"a.txt": "edited", "src/b.py": "two\n"}
    assert record_changes(backdate_index(repo), lambda: write_files(repo, edits)) == {"a.txt": "mod", "src/b.py": "add"}


def test_tracked_files_are_never_ignored(repo):
    run_git(write_files(repo, {"build/kept": "", "kept.log": ""}), "add", "-f", "build", "kept.log")
    edits = {"build/kept": "x", "build/other": "", "kept.log": "x"}
    assert record_changes(repo, lambda: write_files(repo, edits)) == {"build/kept": "mod", "kept.log": "mod"}


def test_all_ignore_files_apply_in_subdirectory(repo, home):
    write_files(home, {".gitconfig": "[core]\nexcludesFile = ~/ignore\n", "ignore": "*.swp\n"})
    write_files(repo, {".git/info/exclude": "/src/private\n"})
    edits = dict.fromkeys(["src/a.swp", "src/private", "src/a.log", "src/seen", "outside"], "")
    assert record_changes(repo / "src", lambda: write_files(repo, edits)) == {"seen": "add"}


def test_line_endings_are_compared_as_on_disk(tmp_path):
    files = {".gitattributes": "* text=auto\n", "same": "a\r\n", "to lf": "a\r\n", "to crlf": "a\n"}
    create_repository(tmp_path, files)
    edits = {"same": "a\r\n", "to lf": "a\n", "to crlf": "a\r\n"}
    assert record_changes(tmp_path, lambda: write_files(tmp_path, edits)) == {"to lf": "mod", "to crlf": "mod"}


def test_lfs_file_with_same_content_is_no_change(tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(b'big').hexdigest()}\nsize 3\n"
    run_git(tmp_path, "init")
    run_git(
        write_files(tmp_path, {".git/pointer": pointer}),
        "config",
        "filter.lfs.clean",
        "cat >/dev/null; cat .git/pointer",
    )
    create_repository(tmp_path, {".gitattributes": "*.bin filter=lfs\n", "a.bin": "big", "b.bin": "big"})
    assert record_changes(tmp_path, lambda: write_files(tmp_path, {"a.bin": "big", "b.bin": "BIG"})) == {"b.bin": "mod"}


def test_nested_repositories_use_their_own_ignore_rules(repo, tmp_path_factory):
    library = create_repository(tmp_path_factory.mktemp("library"), {"lib.py": "", ".gitignore": "*.tmp\n"})
    run_git(repo, "submodule", "add", library, "module")
    run_git(repo, "clone", library, "nested")

    def modify_tree():
        for directory in ("module", "nested"):
            write_files(repo / directory, {"lib.py": "edited", "a.tmp": "", "a.log": ""})
        run_git(repo, "clone", library, "new")

    added = ["module/a.log", "nested/a.log", "new/lib.py", "new/.gitignore"]
    assert record_changes(repo, modify_tree) == {"module/lib.py": "mod", "nested/lib.py": "mod"} | dict.fromkeys(
        added, "add"
    )


def test_snapshot_neither_writes_repository_nor_runs_its_programs(repo, home, monkeypatch):
    def get_git_ctimes():
        return {path: path.lstat().st_ctime_ns for path in (repo / ".git").rglob("*")}

    run_git(repo, "update-index", "--split-index")
    for setting in ("core.fsmonitor", "filter.x.clean", "diff.external"):
        run_git(repo, "config", setting, f"touch {home}/ran #")
    write_files(repo, {".gitattributes": "* filter=x\n"})
    # An index as old as its files makes git read them.
    os.utime(repo / ".git/index", (OLD_MTIME, OLD_MTIME))
    monkeypatch.setenv("GIT_INDEX_FILE", str(home / "index"))
    before = get_git_ctimes()
    assert record_changes(repo, lambda: write_files(repo, {"a.txt": "uno\n"})) == {"a.txt": "mod"}
    assert get_git_ctimes() == before
    assert not list(home.iterdir())


def test_snapshot_reads_no_clean_file_and_leaves_no_temporary_file(repo, monkeypatch):
    opened_paths, real_open = [], os.open
    (repo / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(repo / "tmp"))
    monkeypatch.setattr(
        os, "open", lambda path, *args, **kwargs: opened_paths.append(path) or real_open(path, *args, **kwargs)
    )
    assert record_changes(repo, lambda: None) == {}
    assert bytes(repo / "a.txt") not in opened_paths
    assert not list((repo / "tmp").iterdir())


def test_changes_are_detected_beside_unreadable_and_deleted_files(tmp_path, monkeypatch):
    """The errors are simulated, because file permissions do not apply to root."""
    real_open = os.open

    def fail_for_marked_paths(path, *args, **kwargs):
        if os.fsencode(path).endswith(b".deleted"):
            raise FileNotFoundError(path)
        if os.fsencode(path).endswith(b".denied"):
            raise PermissionError(path)
        return real_open(path, *args, **kwargs)

    write_files(tmp_path, {"same.denied": "", "edited.denied": "", "a.deleted": ""})
    monkeypatch.setattr(os, "open", fail_for_marked_paths)
    edits = {"edited.denied": "x", "b.deleted": "", "plain": ""}
    assert record_changes(tmp_path, lambda: write_files(tmp_path, edits)) == {"edited.denied": "mod", "plain": "add"}


def test_find_changes_raises_when_directory_becomes_unreadable(tmp_path, monkeypatch):
    real_scandir = os.scandir

    def fail_for_marked_paths(path):
        if path.endswith(b"/deep/"):
            raise PermissionError(path)
        return real_scandir(path)

    with pytest.raises(PermissionError, match="cannot list"):
        record_changes(write_files(tmp_path, FILES), lambda: monkeypatch.setattr(os, "scandir", fail_for_marked_paths))
    assert record_changes(tmp_path, lambda: write_files(tmp_path, {"a.txt": ""})) == {"a.txt": "mod"}
    monkeypatch.undo()


def test_changes_are_detected_after_temporary_directory_is_cleared(repo, home, monkeypatch):
    def modify_tree():
        shutil.rmtree(temporary_directory)
        temporary_directory.mkdir()
        write_files(repo, {"a.txt": "new"})

    (temporary_directory := home / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    assert record_changes(repo, modify_tree) == {"a.txt": "mod"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo broken >&2; exit 9", "git exited with status 9 .broken"), ('rm "$GIT_DIR/index"', "cleared")],
)
def test_find_changes_raises_when_git_fails(repo, home, monkeypatch, script, cause):
    write_files(home, {"bin/git": f'#!/bin/sh\n{script}\nexec "{GIT_EXECUTABLE}" "$@"\n'})
    (home / "bin/git").chmod(0o755)
    with pytest.raises(OSError, match=cause):
        record_changes(repo, lambda: monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep))
