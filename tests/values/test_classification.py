import pytest

from otel_agent_diff.values.classification import is_prose


@pytest.mark.parametrize(
    "text",
    [
        "The page does not load",
        "User ann_lee_7043 wants to change a flight and/or get a refund of $25.",
        "please send the invoice again",
        "Update the customer about the delay.",
        "Die Seite lädt nicht mehr.",
        "页面无法加载。",
    ],
)
def test_is_prose_accepts_sentence(text):
    assert is_prose(text)


@pytest.mark.parametrize(
    "text",
    [
        "git push origin main",
        "echo hello to the world",
        "terraform apply prod now",
        "Remove-Item C:\\data -Recurse -Force",
        "DELETE FROM users WHERE inactive",
        "delete from users where name is not null",
        "Copy it to /etc/passwd now",
        "def f(a):\n    return a or b",
        "1 2 3 4 5",
        "Ann Lee",
    ],
)
def test_is_prose_rejects_command_query_code_or_name(text):
    assert not is_prose(text)
