"""What stands between JSON's tokens, in every engine."""

from admission.request import Whitespace

MAX_GAP = 8  # whitespace characters between two tokens, where whitespace is free
SEPARATORS = {Whitespace.SPACED: (", ", ": "), Whitespace.COMPACT: (",", ":")}  # where it is not
