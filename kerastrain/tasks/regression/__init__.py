"""One number or several for each image."""

from kerastrain.tasks.regression.decision import NumberDecision
from kerastrain.tasks.regression.objective import NumberObjective
from kerastrain.tasks.regression.report import report_of
from kerastrain.tasks.regression.scores import RegressionScores
from kerastrain.tasks.task import Kind

DEFAULT_NAME = "value"  # of a target whose source has no header
KIND = Kind(NumberObjective, NumberDecision, RegressionScores, report_of)

Regression = None  # MOVING: set by moving.py
