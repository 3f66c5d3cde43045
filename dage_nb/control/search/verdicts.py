"""Puts what a confirmation found into the journal's form, and into words."""

from dage_nb.data.contest import FINDABLE, Gain
from dage_nb.data.readings import figure
from dage_nb.engine import events as ev


def confirmation_of(gain: Gain, sign: int) -> ev.Confirmation:
    """`sign` turns the scores back into the metric's own."""
    return ev.Confirmation(sign * gain.start, sign * gain.best, gain.low, gain.high, gain.pairs)


def gain_in_words(found: ev.Confirmation, pick: str, unit: str = "fresh pairs") -> str:
    gain = found.gain(pick)
    start, best = (figure(one, gain) for one in (found.start, found.best))
    share = f", or {abs(gain / found.start):.1%}" if found.start and gain > 0 else ""
    interval = f"98% interval {figure(found.low)} to {figure(found.high)}"
    if found.low == found.high:
        interval = "the same"
    return f"{start} to {best}, a gain of {figure(gain)}{share} ({interval} in {found.n} {unit})"


def findable_in_words(noise: float) -> str:
    if not noise:
        return "The metric has no noise, so any gain would have been seen"
    return (
        f"Measurements vary by {figure(noise)}, so a gain of about {figure(FINDABLE * noise)} "
        "would have been seen"
    )
