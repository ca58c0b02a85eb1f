"""Really runs every flag of every command, with a value other than its default.

To add a flag, put `--name=value` on a line of its own in a case that it suits. The cases run in a folder
that `inputs` fills; the classes are green and red throughout.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from kerastrain.cli.parser import parse
from kerastrain.config.commands import COMMANDS
from kerastrain.config.options import plain
from kerastrain.main import main
from tests.release import sources
from tests.stand_ins import tiny_weights

# For each command that converts a source.
TABLE = """
    --format=table --image_dir=table --path_column=image --label_column=2 --split_column=none
    --table_encoding=cp1252 --group_column=patient --test_fraction=0.2 --task=single_label --tables=*.csv
    --num_shards=2 --val_fraction=0.25 --split_seed=3 --max_side=9 --on_error=skip --exclude=exclude.txt
    --relabel=relabel.csv
"""
ARRAYS = """
    --image_key=a --label_key=b --image_shape=10,10,3 --pixel_range=0,1023
    --group_pattern=[0-9]+$
"""
FOLDERS = """
    --conversion_version=1
"""
PATTERN = "--label_pattern=(red|green)/"
# For `train` and `inspect`.
PADDED = """
    --image_size=12 --channels=1 --mean=0.4 --std=0.3 --resize=squash --interpolation=bicubic
    --crop=pad --crop_padding=2 --padding_mode=reflect --flip=alternate
    --turns --cutout=3 --mixup=0.2 --cutmix=1 --mix_probability=0.5
"""
RESIZED = """
    --crop=resized --crop_area=0.5,1 --crop_aspect=0.9,1.1 --crop_fraction=0.9
    --color_jitter=0.2 --hue_jitter=0.1 --erasing=0.5 --erasing_area=0.1,0.2
    --randaugment=1 --randaugment_magnitude=5
"""
# For `train` and `export`.
SERVING = """
    --export_dir=out/models --model_name=colours --model_version=7 --checkpoint=last
    --inference_channels_first --inference_batch_size=2 --serving_max_pixels=1000000
    --export_format=saved_model,onnx --quantize=int8 --max_accuracy_drop=50
"""
# Every case gets these.
LOGGING = "--log_level=debug --log_file=out/log.txt"


class Case(NamedTuple):
    command: str
    flags: str = ""
    writes: str = ""  # patterns under out/, each of which must match a file
    own_process: bool = False  # for flags that change TensorFlow for the rest of the process
    thorough: bool = False

    @property
    def arguments(self):
        return [*self.flags.split(), *LOGGING.split()]


CASES = {
    "train-fastnet": Case(
        "train",
        f"""
        --data=table/labels.csv --run_dir=out/run {TABLE} {PADDED}
        --seed=1 --nopresets --noexport --eval_split=train
        --model=fastnet --widths=4,8 --block_depth=1 --activation=gelu --dropout=0.1
        --batch_norm_epsilon=0.001 --batch_norm_momentum=0.5
        --epochs=2 --batch_size=4 --accumulation_steps=2 --max_minutes=30 --early_stopping_patience=5
        --optimizer=sgd --momentum=0.8 --nesterov --weight_decay=0.01 --weight_decay_on=all
        --norm_bias_rate=2 --clip_norm=5 --sens=2
        --learning_rate=0.02 --schedule=piecewise --drop_at_epochs=1 --drop_factors=0.5 --warmup_epochs=0.5
        --label_smoothing=0.1 --smoothing_spread=others --class_weights=balanced
        --ema_decay=0.5 --noema_warmup --lookahead_steps=2 --lookahead_decay=0.4 --lookahead_ramp
        --checkpoint_every_steps=2 --checkpoint_every_minutes=5 --keep_checkpoints=1
        --validate_every_epochs=2 --log_every_steps=1 --print_every_steps=1 --notensorboard
        --callbacks=keras.callbacks:TerminateOnNaN
        --best_metric=roc_auc --positive_class=red --target_recall=0.8 --false_alarm_rate=0.2
        --cache_megabytes=0
        """,
        writes="run/report.html run/checkpoints/best.safetensors",
    ),
    "train-float16": Case(
        "train",
        f"""
        --data=flat.npz --run_dir=out/run {ARRAYS} {RESIZED} {SERVING}
        --model=fastnet --widths=4,8 --steps=4 --batch_size=4
        --precision=mixed_float16 --initial_loss_scale=64 --loss_scale_growth_steps=2
        --batch_norm_precision=float16
        --optimizer=lamb --betas=0.8,0.9 --epsilon=0.001 --clip_value=1 --backbone_rate=0.5 --layer_decay=0.9
        --schedule=cyclical --cycles=2 --cycle_decay=0.5 --start_rate=0.0001
        --loss=sigmoid_focal --focal_gamma=1 --focal_alpha=0.5
        --swa_start=0.5 --swa_every_steps=1 --checkpoint_every_epochs=2
        --profile_steps=2,3
        --target_precision=0.9 --nocalibrate --nofamiliarity
        """,
        writes="models/7/saved_model.pb run/tensorboard/**/*.xplane.pb",
        thorough=True,
    ),
    "train-resnet": Case(
        "train",
        f"""
        --data=photos --run_dir=out/run --noexport --eval_split=none {PATTERN}
        --model=resnet18 --pretrained=none --stem=small --initializer=xavier --image_size=8
        --steps=2 --batch_size=2 --schedule=piecewise --drop_at_steps=1 --warmup_steps=1
        --eager --check_numerics --print_tensors=head
        """,
        writes="run/checkpoints/step-*",
        thorough=True,
    ),
    "train-transformer": Case(
        "train",
        """
        --data=photos --run_dir=out/run --noexport --eval_split=none --steps=2 --batch_size=2
        --model=dinov2 --patch_size=4 --transformer_size=2,8,2,16 --layer_norm_epsilon=0.001 --image_size=8,12
        --pooled_blocks=1
        --train_blocks=1 --layer_decay=0.5 --precision=mixed_float16
        """,
        writes="run/checkpoints/step-*",
        thorough=True,
    ),
    "train-frozen": Case(
        "train",
        f"""
        --data=photos --run_dir=out/run --noexport --eval_split=none {FOLDERS}
        --pretrained=run --freeze=backbone
        --steps=2 --schedule=linear --warmup_fraction=0.5 --end_rate=0.0001 --xla=true
        """,
        writes="run/checkpoints/step-*",
        thorough=True,
    ),
    "train-fitted-head": Case(
        "train",
        """
        --data=photos --run_dir=out/run --noexport --pretrained=run --freeze=backbone
        --fit_head --epochs=0 --effort=low --folds=2
        """,
        writes="run/held_out.safetensors run/report.html",
    ),
    "train-replicas": Case(
        "train",
        """
        --data=photos --run_dir=out/run --noexport --model=fastnet --widths=4 --steps=2 --batch_size=4
        --strategy=mirrored --cpu_replicas=2 --peer_timeout=100 --synchronized_batch_norm
        --precision=mixed_float16 --loss_scale=8
        --deterministic_ops
        """,
        writes="run/report.html",
        own_process=True,
        thorough=True,
    ),
    "convert-table": Case(
        "convert", f"--input=table/labels.csv --output=out/shards {TABLE}", "shards/train-00001-of-00002.*"
    ),
    "convert-arrays": Case("convert", f"--input=flat.npz --output=out/shards {ARRAYS}", "shards/*.json"),
    "convert-folders": Case("convert", f"--input=photos --output=out/shards {FOLDERS}", "shards/*.json"),
    "convert-pattern": Case("convert", f"--input=photos --output=out/shards {PATTERN}", "shards/*.json"),
    "inspect-pattern": Case("inspect", f"--data=photos --output=out/look {PATTERN}", thorough=True),
    "inspect-folders": Case("inspect", f"--data=photos --output=out/look {FOLDERS}", "look/*.png"),
    "inspect-table": Case(
        "inspect",
        f"--data=table/labels.csv --output=out/look --sheet_images=4 --seed=1 {TABLE} {PADDED}",
        "look/augmented.png",
    ),
    "inspect-arrays": Case(
        "inspect", f"--data=flat.npz --output=out/look {ARRAYS} {RESIZED}", "look/*.png", thorough=True
    ),
    "audit-table": Case(
        "audit",
        f"--data=table/labels.csv --output=out/audit --pretrained=run --image_size=12 --seed=1 {TABLE}",
        "audit/audit.html",
    ),
    "audit-arrays": Case("audit", f"--data=flat.npz --pretrained=run {ARRAYS}", thorough=True),
    "audit-pattern": Case(
        "audit", f"--data=photos --pretrained=run --model=fastnet {PATTERN}", thorough=True
    ),
    "audit-folders": Case("audit", f"--data=photos --pretrained=run {FOLDERS}", thorough=True),
    "eval-run": Case(
        "eval",
        f"""
        --run_dir=run --checkpoint=last --data=table/labels.csv --output=out/scores {TABLE}
        --split=validation --unknown_classes=skip --batch_size=3
        """,
        "scores/eval.json",
    ),
    "eval-export": Case(
        "eval", f"--export_dir=run/export --data=flat.npz --output=out/scores {ARRAYS}", "scores/eval.json"
    ),
    "eval-folders": Case("eval", f"--run_dir=run --data=photos {FOLDERS}"),
    # The run is of the first release, and its own source must be read as that release read it.
    "eval-pattern": Case("eval", f"--run_dir=run --data=more_photos {PATTERN}", thorough=True),
    "compare": Case("compare", "--runs=run,run"),
    "predict-run": Case(
        "predict",
        """
        --input=photos/red --run_dir=run --checkpoint=last --batch_size=4
        --output=out/answers.csv --overwrite --top_k=1 --explain=out/maps
        """,
        "answers.csv",
    ),
    "predict-export": Case("predict", "--input=photos/red/1.png --export_dir=run/export/1"),
    "export": Case("export", f"--run_dir=run {SERVING}", "models/7/saved_model.pb", thorough=True),
    "doctor": Case("doctor", thorough=True),
    "embed-run": Case("embed", "--input=photos/red --run_dir=run --output=out/a.npz --overwrite", "a.npz"),
    "embed-weights": Case(
        "embed", "--input=photos/red --pretrained=weights --image_size=28 --output=out/a.npz", "a.npz"
    ),
    "cache": Case("cache", "--prune_days=30"),
    "models": Case("models"),
    "recipes": Case("recipes"),
}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Fills the current folder: `photos`, a `run` on them with its export, `table`, and `flat.npz`."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "fixtures/v1_photos", tmp_path / "inputs"))
    record = Path("run/run.json")
    record.write_text(record.read_text().replace("/project/photos", str(Path("photos").resolve())))
    shutil.copytree("photos", "more_photos")
    sources.table()
    tiny_weights(Path("weights"))
    Path("exclude.txt").write_text("images/5.png\n")
    Path("relabel.csv").write_text("filename,label\nimages/6.png,green\nimages/7.png,green\n")
    images = np.stack([sources.pixels(index).ravel() for index in range(20)])
    np.savez("flat.npz", a=images, b=np.array(sources.CLASSES * 10))


def unused(command, cases):
    flags = COMMANDS[command].flags()
    given = [parse(command, case.arguments) for case in cases if case.command == command]
    used = {name for values in given for name in values if values[name] not in (None, flags[name].default)}
    return sorted(flags.keys() - used)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_flag_is_left_out(command):
    missing = unused(command, CASES.values())
    assert not missing, f"Add each of {missing} to a case of `{command}` in this file."


def test_a_flag_that_is_left_out_or_keeps_its_default_is_noticed():
    assert "top_k" in unused("predict", [Case("predict", "--top_k=3"), Case("predict", "--overwrite")])


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.thorough] if case.thorough else [])
        for name, case in CASES.items()
    ],
)
def test_the_flags_work_together(case, inputs, monkeypatch):
    arguments = [case.command, *case.arguments]
    if case.own_process:
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
        assert subprocess.run([sys.executable, "-m", "kerastrain.main", *arguments]).returncode == 0
    else:
        assert main(arguments) == 0
    for pattern in ("log.txt", *case.writes.split()):
        assert list(Path("out").glob(pattern)), pattern
    if case.command == "train":  # No preset may have replaced a value that was given.
        settings = json.loads(Path("out/run/run.json").read_text())["settings"]
        for name, value in parse("train", case.flags.split()).items():
            if value is not None and name not in ("data", "pretrained") and not isinstance(value, Path):
                assert settings[name] == plain(value), name
