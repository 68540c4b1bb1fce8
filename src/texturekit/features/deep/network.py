"""The backbone, as anomaly detection calls it."""

from texturekit.features.deep.backbone import Backbone as Network
from texturekit.features.deep.backbone import load_backbone as load_network

__all__ = ["PATCH", "Network", "load_network"]

PATCH = Network.patch_side
