import subprocess
import sys


def test_lists_the_models_without_tensorflow():
    script = "import sys, kerastrain.cli.models as m; m.run({}); assert 'tensorflow' not in sys.modules"
    listing = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    rows = {words[0]: words[-2:] for words in map(str.split, listing.splitlines()) if words}
    assert rows["inception_v3"] == ["299", "75"]
    assert {"lenet5", "fastnet", "resnet101", "efficientnet_b0", "convnext_tiny"} <= set(rows)
