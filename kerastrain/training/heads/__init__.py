"""Cheap heads on a frozen backbone, and the blend of them that a network gets."""
