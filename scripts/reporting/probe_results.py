"""The results of probing several encoders, from which the tables and the report are made."""

from dataclasses import dataclass

from egoview.representations.evaluation.probe import EncoderMetrics, Probe
from egoview.scripts.reporting.summaries import ProbeSummary


@dataclass(frozen=True)
class ProbeResults:
    """The metrics of several encoders on the same frames.

    Attributes:
        probe: The held-out frames, frame pairs and few-shot draws.
        split: The name of the evaluated split.
        labeled_dataset_name: The dataset of the few-shot accuracy, if there is one.
        encoders: The metrics of the user's encoders, by name.
        controls: The metrics of the untrained network and of raw pixels, by name.
    """

    probe: Probe
    split: str
    labeled_dataset_name: str | None
    encoders: dict[str, EncoderMetrics]
    controls: dict[str, EncoderMetrics]

    def summarize(self) -> ProbeSummary:
        """Return the metrics as a JSON object."""
        source = self.probe.clip_motion.clips.source
        return {
            "data": source.get("data"),
            "labelled": self.labeled_dataset_name,
            "split": self.split,
            "split_by": source.get("split_by", "scene"),
            **self.probe.describe_setup(),
            "encoders": {name: result.metrics for name, result in self.encoders.items()},
            "controls": {name: result.metrics for name, result in self.controls.items()},
        }
