"""DINOv2's forward pass in plain NumPy and float64."""

import math

import numpy as np
from scipy.special import erf, softmax


def cubic_matrix(old, new):
    """Keys' cubic convolution with a = -0.75, with pixel centres aligned and edges repeated."""
    matrix = np.zeros((new, old))
    for point in range(new):
        place = (point + 0.5) * old / new - 0.5
        for source in range(math.floor(place) - 1, math.floor(place) + 3):
            x = abs(place - source)
            weight = 1.25 * x**3 - 2.25 * x**2 + 1 if x <= 1 else -0.75 * (x**3 - 5 * x**2 + 8 * x - 4)
            matrix[point, min(max(source, 0), old - 1)] += weight
    return matrix


def antialiased_matrix(old, new):
    """Keys' cubic convolution with a = -0.5, widened by the shrinking, and with taps beyond the edges left out."""
    x = abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - np.arange(old)) / max(old / new, 1)
    matrix = np.select([x <= 1, x < 2], [1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * (x**3 - 5 * x**2 + 8 * x - 4)])
    return matrix / matrix.sum(axis=1, keepdims=True)


def layers(tensors, heads, image):
    """The class and patch tokens after each layer, for an RGB image from 0 to 1."""

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def norm(x, name):
        standard = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-6)
        return standard * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    image = (image.astype(float) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    rows, columns = image.shape[0] // 14, image.shape[1] // 14
    positions = tensors["embeddings.position_embeddings"][0]
    side = math.isqrt(len(positions) - 1)
    grid = positions[1:].reshape(side, side, -1)
    registers = tensors.get("embeddings.register_tokens", [[]])[0]
    matrix = antialiased_matrix if len(registers) else cubic_matrix
    grid = np.einsum("ra,cb,abw->rcw", matrix(side, rows), matrix(side, columns), grid, optimize=True)
    tokens = [tensors["embeddings.cls_token"][0, 0] + positions[0], *registers]
    for row, column in np.ndindex(rows, columns):
        patch = image[14 * row : 14 * row + 14, 14 * column : 14 * column + 14]
        token = np.einsum("wkij,ijk->w", tensors["embeddings.patch_embeddings.projection.weight"], patch)
        tokens.append(token + tensors["embeddings.patch_embeddings.projection.bias"] + grid[row, column])
    x = np.array(tokens)
    outputs = []
    for number in range(sum(name.endswith("norm1.bias") for name in tensors)):
        layer = f"encoder.layer.{number}"
        normed = norm(x, f"{layer}.norm1")
        parts = [linear(normed, f"{layer}.attention.attention.{name}") for name in ("query", "key", "value")]
        attended = [
            softmax(query @ key.T / math.sqrt(key.shape[1]), axis=1) @ value
            for query, key, value in zip(*(np.hsplit(part, heads) for part in parts), strict=True)
        ]
        x = x + tensors[f"{layer}.layer_scale1.lambda1"] * linear(
            np.hstack(attended), f"{layer}.attention.output.dense"
        )
        hidden = linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1")
        hidden = hidden * (1 + erf(hidden / math.sqrt(2))) / 2
        x = x + tensors[f"{layer}.layer_scale2.lambda1"] * linear(hidden, f"{layer}.mlp.fc2")
        outputs.append(np.delete(x, range(1, 1 + len(registers)), axis=0))
    return outputs
