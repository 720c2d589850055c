"""Compiled kernels for agd. They take and return arrays, and are not a public interface."""

import os

# A forked child has lost its parent's thread pools. Noted here because `import agd` runs this
# file, whereas the CPU kernels may first be imported after the fork.
forked = False


def _note_fork() -> None:
    global forked
    forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
