"""The errors for an input that cannot be found or read."""

from framework.core.errors import ConfigError


class InputError(ConfigError):
    """Something is wrong with an input. The fields tell callers what the message already says about which one."""

    def __init__(self, problem: str, key: str | None = None, url: str | None = None) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)
        self.problem = problem
        """The cause and the fix, without the key."""
        self.key = key
        """The setting that names the input, if the message opens with it."""
        self.url = url
        """The file or folder that `problem` names, if any."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.problem, self.key, self.url), vars(self)


class FileFormatError(ValueError):
    """A fault in a file, whose message ends with its own fix. The reader adds a general fix to any other failure."""
