"""What a column's name says about it."""

from __future__ import annotations

import re

from labbook import logged
from labbook.query.columns import loosely

STEPS = ["_step", "global_step", "trainer/global_step", "step", "training_iteration", "iteration"]
STEPS += ["iter", "epoch"]
"""What logs count in, the finest first."""
RARER_STEPS = ["time/total_timesteps", "total_timesteps", "num_timesteps", "timesteps", "timestep"]
RARER_STEPS += ["env_steps", "env_step", "train_step", "tokens_seen", "samples_seen", "num_updates"]
RARER_STEPS += ["update", "itr", "episode", "generation", "round", "ep"]
"""These count only where none of `STEPS` does, since some also name settings."""
COUNTERS = STEPS + RARER_STEPS
INNER_STEP = re.compile(r"(.*_)?((mini)?batch|step|iter|iteration|update)(_?(idx?|index|num))?|it?")
"""What may count within an epoch. A `layer` or `fold` that starts over in each does not."""
NUMBERING = re.compile(r"(.*[._])?(id|idx|index|run|rep|repeat|replicate|trial|model|job|exp)")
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
