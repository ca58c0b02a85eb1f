"""The text tower against the first values of what transformers 5.27 gives, at unit length."""

import numpy as np
import pytest

from kerastrain.config.model import ModelConfig
from kerastrain.models import published, text_tower
from tests.models.test_published import publish, recorded


def test_a_tiny_tower_answers_as_transformers_does(tmp_path):
    recording = recorded("siglip")
    publish(tmp_path, recording["config"], shapes=recording["shapes"])
    config = ModelConfig.pick(published.siglip_tower(recording["config"]["text_config"]))
    found = text_tower.encode([[3, 1], [7, 2, 5, 1]], config, tmp_path / published.WEIGHTS)
    expected = [[-0.025385, 0.103123, -0.067183, -0.14278], [-0.022077, -0.140215, -0.039282, -0.086979]]
    np.testing.assert_allclose(found[:, :4], expected, atol=2e-5)


@pytest.mark.slow
def test_the_download_reads_names_as_transformers_does():
    found = text_tower.describe_names(["Crème brûlée", "great_dane"])
    expected = [[0.02928, -0.027117, 0.012533, -0.007156], [-0.001996, 0.034555, 0.010199, -0.025039]]
    np.testing.assert_allclose(found[:, :4], expected, atol=2e-5)
