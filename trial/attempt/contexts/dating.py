"""Whether a memory tells the reader when something was said."""

import re
from datetime import datetime, timedelta
from typing import Literal

from ....core.records import Conversation, Memory

# Dates are naive, and a store's clock may be in any time zone.
SLACK = timedelta(days=1)


class Dating:
    """For the memories of one conversation, in a trial that was `created` then."""

    def __init__(self, conversation: Conversation, created: datetime) -> None:
        self.dates = {session.date for session in conversation.sessions if session.date}
        years = "|".join({str(date.year) for date in self.dates})
        self._year = re.compile(rf"(?<!\d)(?:{years})(?!\d)")
        self._since, self._until = created.replace(tzinfo=None) - SLACK, datetime.now() + SLACK

    def of(self, memory: Memory) -> Literal["dated", "today", "undated"]:
        """A store may write the date into the text. "today" is any day that the trial ran."""
        if (date := memory.date) is None:
            return "dated" if self._year.search(memory.text) else "undated"
        recent = self._since <= date <= self._until
        return "today" if recent and all(abs(date - d) > SLACK for d in self.dates) else "dated"
