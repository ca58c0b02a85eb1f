"""A trained model at work: `Predictor` and the images that it takes, cached features, and heat maps."""
