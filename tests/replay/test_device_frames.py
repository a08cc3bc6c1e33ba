import numpy as np
import pytest
import torch
from agreement import IMAGES, PIXELS
from helpers import on_each_device, random_buffer, same, settings_with

from lzero_ext.replay.device_frames import DeviceFrames, on_host


@on_each_device
@pytest.mark.parametrize("q_heads", [False, True])
def test_batches_and_positions_are_the_buffers_own_while_the_ring_turns(q_heads, device):
    model = IMAGES | {"frame_stack_num": 3}
    settings = settings_with(**PIXELS | {"model": model}, q_heads=q_heads, replay_buffer_size=200)
    buffer, steps = random_buffer(settings, 40), next(random_buffer(settings, 150, seed=1).transitions())
    view, rng, serial = DeviceFrames(buffer, torch.device(device)), np.random.default_rng(0), 40
    for count in (1, 1, 0, 7, 90, 3, 100, 100, 1):
        for _ in range(1 + 2 * (count == 100)):  # more than a whole turn between two looks
            new = steps.select(rng.integers(len(steps.reward), size=count))
            buffer.push(new._replace(serial=serial + np.arange(count)))
            serial += count
        slots = buffer.held_slots()
        ours, theirs = (x.batch_at(slots, np.ones(len(slots)), np.random.default_rng(0), 1.0) for x in (view, buffer))
        assert ours.observations.device.type == device
        assert same(on_host(ours), theirs)
        assert np.array_equal(view.stalest(20).observations.cpu(), buffer.stalest(20).observations)
