"""Values for the pixels that do not count, for filters that cannot skip them."""

import cv2
import numpy as np


def fill_holes(pixels: np.ndarray, valid: np.ndarray) -> None:
    """Mirror the texture into its holes, about the nearest valid pixel, so that they add no edges.

    `pixels` is C-contiguous, with or without a last axis of channels, and is changed in place.
    """
    height, width = valid.shape
    holes = np.flatnonzero(~valid)
    # OpenCV numbers the valid pixels from 1, and gives each pixel the number of the nearest.
    _, labels = cv2.distanceTransformWithLabels((~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    nearest = np.flatnonzero(valid)[np.asarray(labels, np.int32).ravel()[holes] - 1]
    mirror_rows = np.clip(2 * (nearest // width) - holes // width, 0, height - 1)
    mirror_columns = np.clip(2 * (nearest % width) - holes % width, 0, width - 1)
    mirrors = mirror_rows * width + mirror_columns
    flat = pixels.reshape(height * width, -1)
    flat[holes] = flat[np.where(valid[mirror_rows, mirror_columns], mirrors, nearest)]
