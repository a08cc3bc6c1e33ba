"""An update's metrics reach the curves by name, whichever they are."""

from helpers import settings_with

from lzero_ext import ReplayBuffer
from lzero_ext.run.curves import read_curves
from lzero_ext.run.folder import RunFolder
from lzero_ext.run.monitor import Monitor

GUARDED = dict.fromkeys(("total_loss", "grad_norm", "value_loss", "value_prefix_loss", "clipped"), 0.0)


def test_a_new_metric_is_averaged_across_a_resume_and_starts_afresh_at_each_point():
    settings, folder = settings_with(), RunFolder("run")
    first, second, buffer = Monitor(settings, folder), Monitor(settings, folder), ReplayBuffer(settings).statistics(0)
    with first.train_call(0, 20):
        first.note_update(1, 1, GUARDED | {"novelty": 1.0})
        second.restore(first.state())
    with second.train_call(1, 19):
        for step, value in ((10, 5.0), (20, 7.0)):
            second.note_update(step, step, {"novelty": value} | GUARDED)
            second.write_point(step, buffer, {}, {})
    assert [(point.step, point.value) for point in read_curves(folder)["train/novelty"]] == [(10, 3), (20, 7)]
