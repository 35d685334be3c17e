"""Apply the refined tokens of card format 2 to the fields of a value."""


def merge_refined_fields(fields: dict[str, str], refined: dict[str, str]) -> dict[str, str]:
    """Return `fields` with each path of `refined` in place of that field and its descendants."""
    descendant_prefixes = tuple(prefix for path in refined for prefix in ((f"{path}.", f"{path}[") if path else ("",)))
    remaining = {path: field for path, field in fields.items() if not path.startswith(descendant_prefixes)}
    return dict(sorted((remaining | refined).items()))
