"""The section `policy.model`."""

import math
from typing import Annotated, Literal

from pydantic import Field

from lzero_ext.config.section import Bins, Count, Natural, Positive, Section, Width, setting

LARGEST_GRID = 10  # an image with no longer side is never downsampled or shifted: its cells are things, not pixels
SMALLEST_SCREEN = 32  # an image with no shorter side is first cut into patches


class Image(Section):
    """An image among the observations. Its channels may come before the two sides, after them, or both."""

    shape: tuple[Count, Count, Count, Count]  # channels before, height, width, channels after
    as_bytes: bool  # stored as uint8 rather than float32
    peak: Positive  # the largest stored value that its space allows, or 1 if there is none

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        return max(self.shape[1:3]) <= LARGEST_GRID

    @property
    def is_screen(self) -> bool:
        return min(self.shape[1:3]) >= SMALLEST_SCREEN

    @property
    def stored_bytes(self) -> int:
        return self.size * (1 if self.as_bytes else 4)


class ModelSettings(Section):
    observation_shape: Count | tuple[Count, ...] | None = setting(None, "Read from the environment; checked if given.")
    action_space_size: Count | None = setting(None, "Read from the environment; checked if given.")
    continuous_action_space: bool | None = setting(None, "Read from the environment; checked if given.")
    action_counts: tuple[Count, ...] | None = setting(None, "Read from the environment: choices per sampled part.")
    ordered_parts: tuple[Count, ...] | None = setting(
        None, "Each part's choices, if Q is to follow trends over them. Unset: if one has 10 or more. `[]`: never."
    )
    images: tuple[Image, ...] | None = setting(None, "Read from the environment: its images' shapes and storage.")
    players: Literal[1, 2] = setting(1, "Read from the environment.")
    reads_player: bool | None = setting(
        None, "Games: the model is told whose turn it is. Unset: if nothing else shows it."
    )
    counts: tuple[tuple[Natural, Natural], ...] | None = setting(
        None, "One-hot stretches [start, stop] of the flat observation that are counts. Unset: a game's long rows."
    )
    counts_as: Literal["thermometer", "number"] = setting(
        "thermometer", "A count is read as a `thermometer`, with all flags up to its own set, or as one `number`."
    )
    learns_rules: bool | None = setting(
        None, "Games: predict the board itself. Unset: if it is a small grid of flags, and there is no chance."
    )
    architecture: Literal["lzero-ext", "lightzero"] = setting(
        "lzero-ext", "The network's design. `lightzero` is LightZero's, which its checkpoints select. It runs in torch."
    )
    model_type: Literal["auto", "mlp", "conv"] = setting(
        "auto", "`conv` encodes images with convolutions, and `mlp` flattens them. `auto`: `conv` if there are any."
    )
    frame_stack_num: Annotated[int, Field(ge=1, le=64)] = setting(1, "Consecutive observations in one input.")
    memory: bool = setting(False, "Keep a recurrent state over past observations and actions, and read it too.")
    normalize_observations: bool = setting(True, "Standardise each input with its running mean and deviation.")
    num_channels: Annotated[int, Field(ge=2, le=4096)] = setting(32, "Images: channels of the convolutions.")
    num_encoder_blocks: Annotated[int, Field(ge=0, le=64)] = setting(1, "Images: the encoder's residual blocks.")
    sliding_filters: bool | Literal["centred"] = setting(
        False,
        "Grids: encode with filters as large as the grid, slid along each axis. `centred` also reads the cells around "
        "lone things, such as the player.",
    )
    screen_encoder: Literal["plain", "pooled", "centred"] = setting(
        "plain",
        "Images from 32×32: `pooled` also reads the changes between frames, and pools what it finds over the screen. "
        "`centred` adds a view around the player.",
    )
    spatial_latent: bool = setting(False, "Images: use the paper's model, with a feature map as latent. For GPUs.")
    latent_state_dim: Width = setting(64, "Width of the latent state, the encoder and the dynamics.")
    num_res_blocks: Annotated[int, Field(ge=1, le=64)] = setting(1, "Residual blocks in the dynamics.")
    lstm_hidden_size: Width = setting(32, "Width of the value prefix's LSTM.")
    reward_from_action: bool = setting(False, "The reward head reads the action and last latent, as with Q heads.")
    reward_head_hidden_channels: tuple[Width, ...] = setting((32,), "Hidden layers of the value prefix head.")
    value_head_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the value head.")
    policy_head_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the policy head.")
    num_q_heads: Annotated[int, Field(ge=0, le=16)] = setting(
        2, "Heads that learn Q from real steps, and that the search starts from. 0: none, as in the paper."
    )
    q_head_hidden_channels: tuple[Width, ...] = setting((64, 64), "Hidden layers of each Q head.")
    projector_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the consistency projector.")
    predictor_hidden_channels: tuple[Width, ...] = setting((64,), "Hidden layers of the consistency predictor.")
    projection_dim: Width = setting(64, "Width of the projections that consistency compares.")
    support_scale: Positive = setting(20.0, "The value bins span ± this, after the value transform h.")
    reward_support_scale: Positive | None = setting(None, "The same for the value prefix. Unset: `support_scale`.")
    unbiased_support: bool = setting(True, "Compute two-hot weights and means before h. `false`: after, as the paper.")
    value_support_size: Bins = setting(51, "The number of value bins.")
    reward_support_size: Bins = setting(51, "The number of value prefix bins.")
    self_supervised_learning_loss: bool = setting(True, "Train with the self-supervised consistency loss.")
    norm_type: Literal["BN", "LN"] = setting("BN", "LightZero's MLP: batch (`BN`) or layer (`LN`) normalisation.")
    discrete_action_encoding_type: Literal["one_hot", "not_one_hot"] = setting(
        "one_hot", "LightZero's models: the dynamics read an action as a one-hot vector, or as one number."
    )
    state_norm: bool = setting(False, "LightZero's models: rescale each latent state to the range 0 to 1.")
    res_connection_in_dynamics: bool = setting(True, "LightZero's MLP: use a residual connection in the dynamics.")
    sim_norm: bool = setting(True, "LightZero's MLP: use GELU and SimNorm in the encoder, as since its version 0.1.0.")
    downsample: bool = setting(True, "LightZero's image model: shrink each side to a sixteenth, or from 64 to 8.")
    reward_head_channels: Width = setting(16, "LightZero's image model: channels of the value prefix head.")
    value_head_channels: Width = setting(16, "LightZero's image model: channels of the value head.")
    policy_head_channels: Width = setting(16, "LightZero's image model: channels of the policy head.")

    @property
    def is_lightzero(self) -> bool:
        return self.architecture == "lightzero"

    @property
    def has_screen(self) -> bool:
        return any(image.is_screen for image in self.images or ())

    @property
    def locates_player(self) -> bool:
        """On a screen, which takes more than one frame."""
        has_frames = (x.is_screen and max(self.frame_stack_num, x.shape[0]) > 1 for x in self.images or ())
        return self.screen_encoder == "centred" and any(has_frames) and not (self.spatial_latent or self.is_lightzero)

    @property
    def reads_past(self) -> bool:
        return self.memory or self.frame_stack_num > 1

    @property
    def samples_actions(self) -> bool:
        return bool(self.continuous_action_space or self.action_counts)
