"""Network addresses, and speaking of them without their secrets."""

import re

import av


def scheme_of(text: str) -> str | None:
    found = re.match(r"([a-zA-Z][\w+.-]+)://", text)
    return found[1].lower() if found else None


def public_name(text: str) -> str:
    """A URL's scheme, host and port alone: cameras take passwords before the host, in the path and in the query."""
    if not (scheme := scheme_of(text)):  # It may still be a URL, mistyped.
        if re.search(r"\?.*=", text, flags=re.DOTALL):
            return "..." if "@" in text else f"{text.partition('?')[0]}?..."
        return re.sub(r"^.*:.*@", "...@", text, flags=re.DOTALL)
    rest = text.partition("://")[2]
    if re.search(r"[/?#].*@", rest, flags=re.DOTALL):  # The @ may end a password or lie inside one.
        return f"{scheme}://..."
    return f"{scheme}://{re.split(r'[/?#&;]', rest.rpartition('@')[2])[0]}"


def is_refusal(error: Exception) -> bool:
    return isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)


def why_unreachable(error: av.FFmpegError) -> str:
    """Never `str(error)`, which quotes the URL."""
    if is_refusal(error):
        return "the user name or password was refused"
    if isinstance(error, av.HTTPNotFoundError):
        return "the server has no stream at that path"
    if isinstance(error, av.ExitError | av.TimeoutError):
        return "it does not answer"
    return str(error.strerror).lower()
