"""Ways to convolve that train faster on a CPU than TensorFlow's own."""
