"""Exports a model as a SavedModel, an ONNX file or a LiteRT file, and checks it before it is published."""
