"""The errors that a user can act on. The command line prints them without a traceback."""


class UserError(ValueError):
    """A mistake in what was asked for. The message gives the value, the limit and a way out."""


class DamagedChunkError(UserError):
    """A stored chunk is missing, truncated or fails its checksum."""


class TargetTypeError(UserError):
    """A target that was to be read as classes has values that suit regression."""
