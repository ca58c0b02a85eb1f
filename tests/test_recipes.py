import pytest

import kerastrain
from kerastrain.cli.parser import parse
from kerastrain.config.flagfile import recipes
from kerastrain.config.training import TrainConfig
from tests.workflows.meddling import rows


def settings(name):
    return TrainConfig.of(parse("train", [f"--recipe={name}", "--data=here", "--run_dir=there"])).values()


@pytest.mark.parametrize("name", recipes())
def test_a_recipe_holds_only_valid_flags_of_train(name):
    lines = [line for line in recipes()[name].read_text().splitlines() if line.startswith("--")]
    assert {line[2:].partition("=")[0] for line in lines} <= settings(name).keys()


def test_resnet50_cifar10_has_the_published_settings():
    published = {
        **{"crop": "pad", "crop_padding": 4, "padding_mode": "zeros", "flip": "random", "image_size": 224},
        **{"mean": [0.4914, 0.4822, 0.4465], "std": [0.2023, 0.1994, 0.2010], "batch_size": 32, "epochs": 10},
        **{
            "batch_norm_epsilon": 1e-4,
            "batch_norm_momentum": 0.9,
            "initializer": "xavier",
            "stem": "imagenet",
        },
        **{
            "optimizer": "sgd",
            "momentum": 0.9,
            "weight_decay": 0,
            "label_smoothing": 0,
            "presets": False,
        },
        **{
            "schedule": "poly",
            "start_rate": 0.01,
            "learning_rate": 0.1,
            "warmup_epochs": 5,
            "val_fraction": 0,
        },
        **{"checkpoint_every_epochs": 5, "keep_checkpoints": 10},
    }
    assert published.items() <= settings("resnet50_cifar10").items()


@pytest.mark.slow
@pytest.mark.shared
def test_resnet50_cifar10_loses_alike_in_both_precisions(shared_data, tmp_path):
    losses = []
    for precision in ("float32", "mixed_float16"):
        short = {
            "steps": 20,
            "log_every_steps": 1,
            "export": False,
            "eval_split": "none",
            "loss_scale": "1024",
        }
        run = kerastrain.train(
            shared_data / "cifar10",
            tmp_path / precision,
            recipe="resnet50_cifar10",
            precision=precision,
            **short,
        )
        losses.append([row["loss"] for row in rows(run.run_dir) if row["kind"] == "train"])
    exact, mixed = losses
    # The two runs drift apart with each update, so only the first steps can be held tightly.
    assert len(exact) == 20 and mixed[:3] == pytest.approx(exact[:3], abs=0.005)
    assert mixed == pytest.approx(exact, rel=0.05) and sum(mixed) == pytest.approx(sum(exact), rel=0.005)
