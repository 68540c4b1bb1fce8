"""The peer of pretrained.py: DINOv2 through transformers, on one core. It needs no texturekit.

    python dinov2_peer.py tokens FOLDER IMAGE.npy OUTPUT.npy

saves the class and patch tokens of every layer, for an RGB array from 0 to 1. FOLDER holds the weights.

    python dinov2_peer.py serve FOLDER

reads the names of .npz files, one a line. It runs the views in each, and prints the seconds that the network took.
"""

import sys
import time

import numpy as np
import torch
from transformers import AutoModel

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_SPREAD = np.float32([0.229, 0.224, 0.225])


def as_batch(image):
    standard = (np.atleast_3d(image) - IMAGENET_MEAN) / IMAGENET_SPREAD
    return torch.from_numpy(standard).permute(2, 0, 1)[None]


def tokens(network, source, output):
    registers = range(1, 1 + getattr(network.config, "num_register_tokens", 0))
    outputs = []
    for layer in network.encoder.layer:
        layer.register_forward_hook(lambda _, __, tokens: outputs.append(tokens[0].numpy().squeeze()))
    network(as_batch(np.load(source)))
    np.save(output, np.delete(outputs, registers, axis=1))


def seconds(network, batches):
    start = time.perf_counter()
    for batch in batches:
        network(batch)
    return time.perf_counter() - start


def serve(network):
    for line in sys.stdin:
        views = [as_batch(view) for view in np.load(line.strip()).values()]
        times = [seconds(network, views)]
        if len(views) > 1 and len({view.shape for view in views}) == 1:  # one batch may be quicker
            times.append(seconds(network, [torch.cat(views)]))
        print(min(times), flush=True)


@torch.inference_mode()
def main(job, folder, *paths):
    torch.set_num_threads(1)
    network = AutoModel.from_pretrained(folder).eval()
    {"tokens": tokens, "serve": serve}[job](network, *paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
