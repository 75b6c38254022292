"""Telling a response that goes round in circles (T-RL, Appendix B)."""

import re
from collections import Counter

REPEATS = 4
SHORTEST_LOOP, LONGEST_PERIOD = 60, 500
"""Characters."""

_CLAIM = re.compile(r"\bhave\b[^:\n]*:(?!=)(.+?):=")


def is_looping(text: str) -> bool:
    """Whether it makes one claim four times, or ends in four copies of some text, numbering aside."""
    claims = Counter("".join(claim.split()) for claim in _CLAIM.findall(text))
    if any(count >= REPEATS for count in claims.values()):
        return True
    plain = re.sub(r"[\d₀-₉]+", "0", text)
    for period in range(1, LONGEST_PERIOD + 1):
        length = max(SHORTEST_LOOP, REPEATS * period)
        if length <= len(plain) and plain[-length:-period] == plain[period - length :]:
            return True
    return False
