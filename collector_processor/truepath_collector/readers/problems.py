"""What goes wrong inside a file. `read` adds the file's name."""


class Problem(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.line = cause, line


class NoTraces(Problem):
    """The file is not damaged: it is just not a trace file. Inside a folder it is passed over."""
