"""The ways in which a grammar ends a sequence during decoding."""

from admission.errors import Reason, Refusal


def overrun(cause: str) -> Refusal:
    message = f"The grammar became too costly during decoding: {cause}. Simplify its repeats or alternatives."
    return Refusal(Reason.MASK_OVERRUN, message)


def no_token_allowed() -> Refusal:
    return Refusal(
        Reason.CONSTRAINT_VIOLATED,
        "No token could continue the reply: the grammar reached a dead end, or allowed_token_ids, bad_words "
        "or stop_token_ids ruled out all that it allows.",
    )


def still_overrunning() -> Refusal:
    message = "The engine is still running masks of yours that overran, and takes no more of your rules. Retry shortly."
    return Refusal(Reason.OVER_SHARE, message)
