"""Any number of tags for each image."""

from kerastrain.tasks.multi_label.decision import TagDecision
from kerastrain.tasks.multi_label.objective import TagObjective
from kerastrain.tasks.multi_label.report import report_of
from kerastrain.tasks.multi_label.scores import MultiLabelScores
from kerastrain.tasks.task import Kind

KIND = Kind(TagObjective, TagDecision, MultiLabelScores, report_of)
