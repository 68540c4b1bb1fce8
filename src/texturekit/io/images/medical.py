from texturekit.io.old.medical import *  # noqa: F403
