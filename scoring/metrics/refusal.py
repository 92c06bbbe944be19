"""LoCoMo's rule for adversarial questions."""

DECLINE = "No information available."


def declines(prediction: str) -> bool:
    """Whether the answer holds one of the two official phrases. No other wording counts."""
    text = prediction.lower()
    return "no information available" in text or "not mentioned" in text
