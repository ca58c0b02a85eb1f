"""One class for each image."""

from kerastrain.tasks.single_label.decision import ClassDecision
from kerastrain.tasks.single_label.objective import ClassObjective
from kerastrain.tasks.single_label.report import report_of
from kerastrain.tasks.single_label.scores import SingleLabelScores
from kerastrain.tasks.task import Kind

KIND = Kind(ClassObjective, ClassDecision, SingleLabelScores, report_of)
