"""A small sample of Fashion-MNIST. Installed as `kerastrain.sample`."""
