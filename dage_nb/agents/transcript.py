"""Shows a reply as it comes, with the reasoning that a server sends apart from the answer."""

from dage_nb.agents.protocol import Reporter


class Transcript:
    """Puts reasoning between the tags that a model which thinks aloud would use."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._is_thinking = False

    def think(self, text: str) -> None:
        if text:
            self._reporter.say(text if self._is_thinking else f"<think>\n{text}")
            self._is_thinking = True

    def say(self, text: str) -> None:
        if text:
            self.end_thought()
            self._reporter.say(text)

    def end_thought(self) -> None:
        if self._is_thinking:
            self._reporter.say("\n</think>\n")
            self._is_thinking = False
