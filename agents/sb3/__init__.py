"""The features extractor for Stable-Baselines3's algorithms. It needs the `sb3` extra."""

from egoview.core.validation import require_extra

require_extra("sb3", "stable_baselines3", "GlimpseExtractor")
