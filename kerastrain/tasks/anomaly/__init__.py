"""Whether a part is unlike the good ones, which are all that is learnt from."""

from kerastrain.tasks.anomaly.decision import AnomalyDecision
from kerastrain.tasks.anomaly.report import report_of
from kerastrain.tasks.anomaly.scores import AnomalyScores
from kerastrain.tasks.anomaly.targets import AnomalyObjective
from kerastrain.tasks.task import Kind

KIND = Kind(AnomalyObjective, AnomalyDecision, AnomalyScores, report_of)
