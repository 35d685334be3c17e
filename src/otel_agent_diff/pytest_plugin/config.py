"""Define the plugin's option names and stash keys, and resolve the settings of one test.

Every pytest run imports this module, so it must not import the rest of the pipeline.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pytest

from otel_agent_diff.errors import InputError

if TYPE_CHECKING:
    from otel_agent_diff.card.model import ContentLevel
    from otel_agent_diff.policy.file import PolicySource

PLUGIN_NAME = "agent_diff"  # Names the fixture, the marker, the test report attribute and the xdist payloads.
UPDATE_OPTION = "--agent-diff-update"
ADD_OPTION = "--agent-diff-add"
REPEAT_OPTION = "--agent-diff-repeat"
FROM_REPEATS_OPTION = "--agent-diff-from-repeats"
SHOW_VALUES_OPTION = "--agent-diff-show-values"
FAILURE_DIRECTORY_SETTING = f"{PLUGIN_NAME}_failure_directory"
FAILURE_SUFFIXES = (".failure.json", ".failure.html")  # Of a failed test's card and page.
REPEAT_ATTRIBUTE = f"{PLUGIN_NAME}_repeat"  # The test report attribute that holds a `RepeatResult`.
SETTING_DESCRIPTIONS = {
    "policy": "The policy file. Default: the nearest otel-agent-diff.toml or pyproject.toml.",
    "content": "The content level of baselines: none (the default), tools or all.",
    "watch": "A directory whose file changes are also compared, or a fixture that returns one, such as tmp_path.",
}
EXPECT_FAILURE_ARGUMENT = "expect_failure"  # Only for the marker: an ini option would apply to every test.
REPLAY_ARGUMENT = "replay"
MARKER_ARGUMENTS = (*SETTING_DESCRIPTIONS, EXPECT_FAILURE_ARGUMENT, REPLAY_ARGUMENT)
RECORDING_DIRECTORY_NAME = "__recordings__"
RECORDING_SUFFIX = ".jsonl"

COLLECTED_ITEMS_KEY = pytest.StashKey[list[pytest.Item]]()
UNUSED_BASELINES_KEY = pytest.StashKey[set[str]]()

type CheckOutcome = Literal["passed", "failed", "written"]
type FileKind = Literal["Recordings", "Baselines"]  # As the summary labels them.
type WrittenFile = tuple[str, str]  # The path, and the indented lines that say what it changes.
type CheckResult = tuple[FileKind, CheckOutcome, str, str]  # It ends with a `WrittenFile`, or with empty strings.
type RepeatResult = tuple[str, int, int]  # The node id, and the numbers of saved and failed repeats. xdist sends it.

INTERRUPTED_REPEATS_KEY = pytest.StashKey[list[RepeatResult]]()  # An interrupted test has no report.


class FixtureSettings(NamedTuple):
    """The settings of one test. `AgentDiff` loads `policy_source` and validates `content`."""

    policy_source: PolicySource = None
    content: ContentLevel = "none"
    watch_directory: Path | None = None
    is_failure_expected: bool = False


def uses_agent_diff(item: pytest.Item) -> bool:
    """Return whether `item` requests the fixture or has the marker."""
    return PLUGIN_NAME in getattr(item, "fixturenames", ()) or item.get_closest_marker(PLUGIN_NAME) is not None


def uses_replay(item: pytest.Item) -> bool:
    """Return whether the closest marker of `item` that has a `replay` argument enables it."""
    markers = (marker for marker in item.iter_markers(PLUGIN_NAME) if REPLAY_ARGUMENT in marker.kwargs)
    return next((bool(marker.kwargs[REPLAY_ARGUMENT]) for marker in markers), False)


def get_repeat_directory(config: pytest.Config) -> Path:
    """Return the directory in which `REPEAT_OPTION` saves runs."""
    return config.rootpath / ".agent-repeats"


def get_failure_directory(config: pytest.Config) -> Path:
    """Return the directory for the cards and pages of failed tests."""
    return _get_ini_directory(config) / str(config.getini(FAILURE_DIRECTORY_SETTING))


def _get_ini_directory(config: pytest.Config) -> Path:
    return config.inipath.parent if config.inipath else config.rootpath


def format_path(config: pytest.Config, path: Path) -> str:
    """Return `path` relative to the directory in which pytest was started."""
    return os.path.relpath(path, config.invocation_params.dir)


def is_color_enabled(config: pytest.Config) -> bool:
    """Return whether the terminal uses color. An xdist worker has none, and receives the controller's setting."""
    if hasattr(config, "workerinput"):
        return bool(config.workerinput[PLUGIN_NAME])
    return config.pluginmanager.has_plugin("terminalreporter") and config.get_terminal_writer().hasmarkup


def resolve_settings(request: pytest.FixtureRequest) -> FixtureSettings:
    """Resolve each setting for the test of `request` from its closest marker, or else from the ini option.

    A path is relative to the file that specifies it.
    """
    config = request.config
    ini_directory = _get_ini_directory(config)
    # By setting name, the value and the base directory for a relative path.
    settings: dict[str, tuple[Any, Path]] = {
        name: (config.getini(f"{PLUGIN_NAME}_{name}"), ini_directory) for name in SETTING_DESCRIPTIONS
    }
    for marker in reversed(list(request.node.iter_markers(PLUGIN_NAME))):
        if invalid_arguments := [*marker.args, *(marker.kwargs.keys() - MARKER_ARGUMENTS)]:
            raise InputError(
                f"the marker {PLUGIN_NAME} does not take {invalid_arguments[0]!r}.",
                f"its keyword arguments are {', '.join(MARKER_ARGUMENTS)}",
            )
        settings |= {name: (value, request.path.parent) for name, value in marker.kwargs.items()}
    policy_source, base_directory = settings["policy"]
    if policy_source and isinstance(policy_source, str | os.PathLike):
        policy_source = base_directory / policy_source
    return FixtureSettings(
        policy_source=policy_source or None,
        content=settings["content"][0] or "none",
        watch_directory=_resolve_watch_directory(request, *settings["watch"]),
        is_failure_expected=bool(settings.get(EXPECT_FAILURE_ARGUMENT, [False])[0]),
    )


def _resolve_watch_directory(request: pytest.FixtureRequest, watch: Any, base_directory: Path) -> Path | None:
    """Resolve `watch`, which is a fixture name or a path relative to `base_directory`."""
    if not watch:
        return None
    try:
        path = base_directory / (request.getfixturevalue(watch) if isinstance(watch, str) else watch)
    except pytest.FixtureLookupError:
        path = base_directory / watch
    if not path.is_dir():
        raise InputError(
            f"watch={watch!r} resolves to {path}, which is not a directory.",
            "set watch to a directory, or to the name of a fixture that returns one",
        )
    return Path(path)
