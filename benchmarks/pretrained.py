"""Score the features of pretrained networks on the splits, and with the classifier, of accuracy.py.

It needs `pip install torch transformers`, and downloads the networks from Hugging Face.
"""

from functools import cache, partial

import cv2
import numpy as np
import torch
from transformers import AutoModel

import texturekit as tk
from accuracy import PROTOCOLS, load, scores
from harness import duration, header, race, row

NETWORKS = {"ResNet-50": "microsoft/resnet-50", "DINOv2-small": "facebook/dinov2-small"}
IMAGENET_MEAN, IMAGENET_SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@torch.inference_mode()
def pooled(network, image):
    resized = np.atleast_3d(cv2.resize(image, (224, 224), interpolation=cv2.INTER_CUBIC))
    pixels = torch.from_numpy((resized / np.float32(255) - IMAGENET_MEAN) / IMAGENET_SPREAD)
    return network(pixels.permute(2, 0, 1)[None]).pooler_output.numpy().ravel()


def table(network, name):
    return np.array([pooled(network, tk.read_image(path)) for path in load(name)[0]])


if __name__ == "__main__":
    header("", *PROTOCOLS, "One 200×200 grey image on one core", "`multiscale`")
    image, threads = tk.read_image(load("kth_tips")[0][0]), torch.get_num_threads()
    for title, address in NETWORKS.items():
        network = AutoModel.from_pretrained(address).eval()
        torch.set_num_threads(1)
        ours, theirs = race(partial(tk.extract, [image], jobs=1), partial(pooled, network, image), budget=4)
        torch.set_num_threads(threads)
        row(title, *scores(cache(partial(table, network))), duration(theirs), duration(ours))
