"""An agent as one ONNX file."""
