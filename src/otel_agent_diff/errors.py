"""The exception for errors that the user can correct."""


class InputError(Exception):
    """Invalid input. `problem` names the file or parameter and the cause; `hint` gives the remedy."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem, hint)
        self.problem = problem
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem}\nhint: {self.hint}"
