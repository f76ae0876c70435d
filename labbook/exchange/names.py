"""What a column's name says about it."""

from __future__ import annotations

import re

from labbook import logged
from labbook.query.columns import loosely

STEPS = ["_step", "global_step", "trainer/global_step", "step", "training_iteration", "iteration"]
STEPS += ["iter", "epoch"]
"""What logs count in, the finest first."""
_RESULT = re.compile(
    r"^(train|val|valid|validation|eval|test|metrics?)/|(?<![a-z])(acc|accuracy|top[15]|f1|auc"
    r"|auroc|recall|precision|m?iou|dice|bleu|rouge|wer|r2|error|err|score|reward|runtime|seconds"
    r"|duration|elapsed|time)(?![a-z])"
)
_RATE = r"lr0?|learning_?rate"
_SETTING = (
    r"wd|weight_?decay|dropout|momentum|batch_?size|bs|epochs|layers?|depth|width|hidden|dim|fold"
    r"|alpha|beta[12]?|gamma|eps|epsilon|temperature|smoothing|lambda|coeff?|weight|ratio|target"
    r"|threshold|limit|tol|penalty|sigma|noise|warmup|clip"
)
SETTING_WORD = re.compile(rf"(?<![a-z])({_RATE}|seed|{_SETTING})(?![a-z])")


def is_setting(name: str) -> bool:
    """Such as `opt.lr` or `loss_weight`, but not `layer_3_loss`: the last word decides."""
    return bool(re.search(rf"(?<![a-z])({_RATE}|{_SETTING})$", loosely(name)))


def is_rate(name: str) -> bool:
    """A learning rate is a setting, but in a log it may follow a schedule."""
    return bool(re.search(rf"(?<![a-z])({_RATE})(?![a-z])", loosely(name)))


def is_result(name: str) -> bool:
    if is_setting(name) or re.match("(lambda|weight|w|alpha|beta|coeff?|target)_", loosely(name)):
        return False
    return logged.is_loss(name) or bool(_RESULT.search(loosely(name)))
