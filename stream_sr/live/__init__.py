"""Watching a feed as it happens. A frame's path reads top to bottom in `session`.

Nothing here imports torch until the plain picture is on its way.
"""
