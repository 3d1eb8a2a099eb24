"""Early stopping with a minimum relative gain."""

from dataclasses import dataclass


@dataclass
class EarlyStopping:
    """Stops after more than `stopping_step` validations without a relative gain above `min_gain`.

    Steps count from 1, and a validation runs every `interval` steps.
    """

    min_gain: float
    stopping_step: int
    interval: int = 1
    gain_step: int = 0
    """The step of the last gain, or 0 before the first validation."""
    gain_score: float = 0.0

    def update(self, score: float, step: int) -> None:
        """Record the validation `score` of `step`. A higher score is better."""
        if not self.gain_step or score - self.gain_score > self.min_gain * abs(self.gain_score):
            self.gain_step, self.gain_score = step, score

    @property
    def last_step(self) -> int:
        """The step after which training stops unless there is another gain."""
        return self.gain_step + (self.stopping_step + 1) * self.interval
