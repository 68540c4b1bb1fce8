from texturekit.io.old.scan import *  # noqa: F403
