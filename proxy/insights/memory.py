"""All that one process remembers between requests. Each table has a bound."""

from proxy.insights.conversations import Conversations
from proxy.insights.loops import Chains, Repeats


class Memory:
    def __init__(self) -> None:
        self.conversations = Conversations()
        self.repeats = Repeats()
        self.chains = Chains()
