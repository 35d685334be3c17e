"""Replace attributes of other libraries for the lifetime of an `ExitStack`."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


def wrap_attribute(stack: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Make calls of `owner.name` call `wrapper(original, *args, **kwargs)`, until `stack` is closed."""
    original = getattr(owner, name)
    is_active = True

    @functools.wraps(original)
    def call_wrapper(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if is_active else original(*args, **kwargs)

    def restore_attribute(is_inherited: bool) -> None:
        nonlocal is_active
        is_active = False  # Another library may have wrapped or imported the replacement since.
        if vars(owner).get(name) is call_wrapper:
            if is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    stack.callback(restore_attribute, name not in vars(owner))
    setattr(owner, name, call_wrapper)
