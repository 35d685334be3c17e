"""Pass a value to the readers in this process through a span attribute, without passing it to exporters."""

from typing import Self, SupportsIndex


class LocalText[Value](str):
    """The text of an attribute, which is all that an exporter serializes.

    A reader in the same process, such as the processor or the pytest plugin, may digest with another key or with none.
    It uses `local_value`.
    """

    __slots__ = ("local_value",)
    local_value: Value

    def __getitem__(self, index: SupportsIndex | slice) -> Self | str:
        # SDKs before 1.46 slice every string if a length limit is set.
        text = super().__getitem__(index)
        return self if text == self else text

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)
