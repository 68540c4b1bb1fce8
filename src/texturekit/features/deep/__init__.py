"""Features from a pretrained vision transformer, DINOv2, run by ONNX Runtime."""
