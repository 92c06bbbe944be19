"""The token caps to try when a server refuses the one that was sent."""

from collections.abc import Iterator

# The least that OpenAI takes. A prompt that leaves less room does not fit the model.
SMALLEST_CAP = 16
# Below this a cap is likely to cut a reply, so each prompt must be refused for itself.
SMALLEST_SHARED_CAP = 1024


class Caps:
    """A refused cap is not sent again with a prompt that is as long, or longer.

    A shorter prompt still gets it: one system's long contexts must not cut another's answers.
    """

    def __init__(self, first: int, may_lower: bool) -> None:
        self._first, self._may_lower = first, may_lower
        self._shortest_refused: dict[int, int] = {}

    def to_try(self, length: int) -> Iterator[int]:
        """Highest first, for a prompt of this length. Take the next only if the last was refused.

        After a cap that may not be lowered, the smallest shows whether the prompt alone fits.
        """
        cap = self._first
        while cap > SMALLEST_CAP:
            if not self._may_lower:
                yield cap
                break
            shared = cap > SMALLEST_SHARED_CAP
            if not shared or length < self._shortest_refused.get(cap, length + 1):
                yield cap
                self._shortest_refused[cap] = min(length, self._shortest_refused.get(cap, length))
            cap //= 2 if shared else 4
        yield min(self._first, SMALLEST_CAP)
