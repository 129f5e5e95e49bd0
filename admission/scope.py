"""What a rule may consult besides the value that it checks."""

from msgspec import Struct

from admission.errors import Reason, Refusal
from admission.limits import Limits
from admission.request import ModelFacts, Route
from admission.steering import Steering


class Scope(Struct, frozen=True):
    route: Route
    limits: Limits
    facts: ModelFacts
    allowed: frozenset[str]

    def require(self, steering: Steering, param: str, instead: str = "Leave it out") -> None:
        """Refuse `param` unless the operator has allowed it, in the policy or by vLLM's own flag."""
        by_flag = {
            Steering.CHAT_TEMPLATE: self.facts.trust_chat_template,
            Steering.MM_KWARGS: self.facts.trust_mm_kwargs,
            Steering.MEDIA_URLS: self.facts.media_allowlisted,
        }
        if steering not in self.allowed and not by_flag.get(steering):
            message = (
                f"`{param}` is not allowed on this server. "
                f"{instead}, or ask the operator to add `{steering}` to `allow`."
            )
            raise Refusal(Reason.NOT_ALLOWED, message, param)
