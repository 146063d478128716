"""The exception with which every component refuses a command."""


class CommandRefusedError[Reason: str](Exception):
    """A command was refused, and changed nothing.

    `reason` is the code that the reply carries. `template` is the explanation for people, in which
    `str.format` replaces each `{}` with one of `values`. The formatting is deferred until `detail`
    is read, because formatting a symbolic integer inside a decision would stall CrossHair.
    """

    def __init__(self, reason: Reason, template: str, *values: object) -> None:
        super().__init__(reason, template, *values)
        self.reason = reason
        self._template = template
        self._values = values

    @property
    def detail(self) -> str:
        """The explanation for people. A template that has no values is returned unchanged."""
        return self._template.format(*self._values) if self._values else self._template

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"
