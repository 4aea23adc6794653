"""Errors that a user can act on. The command line prints each as one line, with no traceback."""


class StreamSRError(Exception):
    """Names the cause, with the values seen, and the cure."""


class SettingsError(StreamSRError, ValueError):
    """An option has a value that is not accepted."""


class FrameError(StreamSRError, ValueError):
    """A frame has a shape, type or content that cannot be upscaled."""


class ModelError(StreamSRError):
    """A model file is missing, damaged or made for other settings."""


class DeviceError(StreamSRError):
    """The chosen device is absent or out of memory."""
