"""Every setting, with its default, range and help text. Keys keep LightZero's names where it has one."""

from typing import Annotated

from pydantic import Field

from lzero_ext.config.env_settings import AtariSettings, EnvSettings, ManagerSettings
from lzero_ext.config.model_settings import Image, ModelSettings
from lzero_ext.config.policy_settings import EpsilonSettings, PolicySettings
from lzero_ext.config.section import Count, Fraction, Natural, NonNegative, Positive, Section, setting

__all__ = [
    "AtariSettings", "EnvSettings", "EpsilonSettings", "Image", "LogSettings", "ManagerSettings",
    "ModelSettings", "PolicySettings", "RaySettings", "SaveSettings", "Settings",
]  # fmt: skip


class LogSettings(Section):
    interval: Count | None = setting(
        None, "Steps between points on the loss and buffer curves. Unset: 50, rising to 1,000."
    )
    progress: bool = setting(True, "Show a progress bar, or plain lines when the output is not a terminal.")
    wandb: bool = setting(False, "Send the curves to Weights & Biases too.")
    wandb_project: str = setting("lzero-ext", "The Weights & Biases project.")


class SaveSettings(Section):
    keep: Natural = setting(3, "How many saves and numbered checkpoints are kept. 0 turns saves, and so resuming, off.")
    interval_seconds: Positive = setting(60.0, "Seconds between saves. Each `train` also starts and ends with one.")
    interval_steps: Count | None = setting(None, "Also save every this many environment steps.")
    max_replayed_steps: Natural = setting(
        10_000, "On resuming, an unfinished episode of up to this length is restored by replaying its actions."
    )
    replay_on_single_instance: bool = setting(
        False, "Do that also where training has only one instance. Leave it off for a real device."
    )


class RaySettings(Section):
    address: Annotated[str, Field(min_length=1)] | None = setting(
        None, "`local` starts Ray on this machine, and `auto` or `HOST:PORT` joins a cluster. Unset: Ray is not used."
    )
    collectors: Count | None = setting(None, "Actors that share the `env.collector_env_num` environments. Unset: two.")
    reanalysers: Count = setting(1, "Actors that search stored positions again.")
    learners: Count = setting(1, "Processes that split each batch, counting the one that calls `train`.")
    steps_per_task: Count = setting(8, "Steps that a collector takes in each environment before it gets new weights.")
    prefetch: Count = setting(4, "Batches that the replay buffer builds in advance.")
    cpus_per_actor: NonNegative = setting(1.0, "CPUs that each actor reserves on a cluster, and its thread count.")
    gpus_per_actor: Fraction = setting(0.0, "GPUs for each collector, reanalyser and evaluator. 0: they use the CPU.")
    timeout: Positive = setting(600.0, "Seconds to wait for an actor to start or answer. Evaluations have no limit.")


class Settings(Section):
    exp_name: Annotated[str, Field(min_length=1)] | None = setting(None, "The run folder. Unset: `ENV-EfficientZero`.")
    seed: Annotated[int, Field(ge=0, lt=2**63)] = setting(0, "Seeds the weights, the environments and all sampling.")
    preset: str | None = setting(None, "A preset to apply over the automatic ones, such as `paper`.")
    max_env_step: Count = setting(
        100_000, "The run's planned steps: the schedules' length, and the default `--steps`. Presets change it."
    )
    fit_schedules: bool = setting(
        False, "Let the schedules end with the `train` call instead. Giving `max_env_step` turns this off."
    )
    env: EnvSettings = EnvSettings()
    policy: PolicySettings = PolicySettings()
    log: LogSettings = LogSettings()
    save: SaveSettings = SaveSettings()
    ray: RaySettings = RaySettings()

    @property
    def smallest_buffer(self) -> int:
        """One-step episodes take two slots for each transition, and each environment holds one slot open."""
        return 2 * (self.policy.batch_size + 2 * self.env.collector_env_num)
