"""Finds the images that belong together, such as those of one patient, and the copies of one picture.

A partition is an array that gives, for each image, the index of one image of its group.
"""

import numpy as np

# The stored name of a group that the source did not name starts with this.
COPIES_PREFIX = "copies:"
# Fewer look-alikes than this are taken for copies, even in a class that has little else.
MIN_SCENE_IMAGES = 5


def by_value(values: np.ndarray) -> np.ndarray:
    """The partition that joins equal values. A negative value joins nothing."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.where(values < 0, np.arange(len(values)), first[inverse])


def join(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The partition that keeps together whatever either of these does."""
    images = np.arange(len(one))
    if np.array_equal(one, other) or np.array_equal(other, images):
        return one
    if np.array_equal(one, images):
        return other
    return connected(np.stack([np.tile(images, 2), np.concatenate([one, other])], 1), len(images))


def connected(pairs: np.ndarray, count: int) -> np.ndarray:
    """The partition of `count` images that joins each of `pairs`. A group's first image stands for it."""
    from scipy import sparse

    graph = sparse.coo_matrix((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return by_value(sparse.csgraph.connected_components(graph, directed=False)[1])


def join_unless_dominant(
    strata: np.ndarray, exact: np.ndarray, near: np.ndarray, given: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Joins the partitions, except for look-alikes that make up most of a stratum.

    Those are different pictures of one scene, as from a fixed camera or a slow film. Keeping them together
    would leave the stratum out of every split but one. Returns the partition, and the strata that are so.
    """
    certain = exact if given is None else join(exact, given)
    likely = join(certain, near)
    guessed = np.isin(likely, likely[certain != certain[likely]])
    if not guessed.any():
        return likely, np.zeros(0, strata.dtype)
    (groups, kinds), pair, sizes = np.unique(
        [likely[guessed], strata[guessed]], axis=1, return_inverse=True, return_counts=True
    )
    distinct = np.bincount(np.unique([pair.ravel(), exact[guessed]], axis=1)[0])
    crowded = (2 * sizes > np.bincount(strata)[kinds]) & (distinct >= MIN_SCENE_IMAGES)
    return np.where(np.isin(likely, groups[crowded]), certain, likely), np.unique(kinds[crowded])


def leaders(partition: np.ndarray, keys: np.ndarray, named: np.ndarray) -> np.ndarray:
    """For each image, the one that stands for its group: the least key, among the `named` if there are any.

    The choice does not depend on the images' order, and seldom changes as a group grows.
    """
    order = np.lexsort((keys, ~named, partition))
    return order[np.searchsorted(partition[order], partition)]
