"""The optional abilities of a scorer: whether it offers one, and why not."""

from typing import Literal, Protocol, runtime_checkable

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.scoring.protocols import Explains, HasVectors, Scorer, ScoresHistories

type Ability = Literal["histories", "explanations", "vectors"]

ACTIONS: dict[Ability, str] = {
    "histories": "score a new user or a history",
    "explanations": "explain a score",
    "vectors": "export vectors",
}
_PROTOCOLS = {"histories": ScoresHistories, "explanations": Explains, "vectors": HasVectors}


@runtime_checkable
class VerifiesAbilities(Protocol):
    """A scorer that implements protocols whose validity depends on the model that it wraps."""

    def get_refusal(self, ability: Ability) -> str | None:
        """Return the error message if `ability` disagrees with the model's scores, and None otherwise."""


def get_refusal(scorer: Scorer, ability: Ability) -> str | None:
    """Return the reason why `scorer` does not offer `ability`, or None if it does."""
    if not isinstance(scorer, _PROTOCOLS[ability]):
        models = "The HCMKR models, ItemBlend, KGCL, ItemKNN, EASE and the popularity models"
        return f"This model cannot {ACTIONS[ability]}." + ("" if ability == "vectors" else f" {models} can.")
    return scorer.get_refusal(ability) if isinstance(scorer, VerifiesAbilities) else None


def has_ability(scorer: Scorer, ability: Ability) -> bool:
    return get_refusal(scorer, ability) is None


def require_ability(scorer: Scorer, ability: Ability) -> None:
    """Raise OptionError with the reason unless `scorer` offers `ability`."""
    if refusal := get_refusal(scorer, ability):
        raise OptionError(refusal)
