"""One number or several for each image."""

from kerastrain.tasks.regression.decision import NumberDecision
from kerastrain.tasks.regression.objective import NumberObjective
from kerastrain.tasks.regression.report import report_of
from kerastrain.tasks.regression.scores import RegressionScores
from kerastrain.tasks.task import Kind

KIND = Kind(NumberObjective, NumberDecision, RegressionScores, report_of)
