"""Inputs and checks that the tests of all HTML pages share."""

MARKUP_TEXT = "</script></title></textarea>\"'><img src=x onerror=alert(1)><u>{{7*7}}&lt;\u202e\u200f\x1b[31m\x00"
ESCAPED_TEXT = "</script></title></textarea>\"'><img src=x onerror=alert(1)><u>{{7*7}}&lt;\\u202e\\u200f\\x1b[31m\\x00"
LONG_TEXT = "w" * 3_000


def list_serious_violations(page, axe_script):
    page.evaluate(axe_script)
    violations = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    return [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ]
