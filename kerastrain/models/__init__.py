"""Builds networks, and gives them pretrained weights."""
