"""Which files are held out.

A prompt shows proofs of its own file only, so a split by file leaks no proof. Twins would still leak its idea:
`List.map_map`, `Array.map_map` and `Vector.map_map` are proved alike. So files with many twins are one family,
a family falls on one side, and the twins that are left over are dropped from the held-out side.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import combinations

FAMILY_SHARE = 0.3
"""Two files are of one family if this share of the larger one's theorems have twins in the other."""
_IN_A_LIST = {"size": "length", "push": "concat", "pop": "dropLast", "back": "getLast", "back?": "getLast?"}
_TOO_COMMON = 30
"""A name in more files than this, such as `ext`, says nothing of their kinship."""


def twin_key(name: str) -> str:
    """What a theorem's twins have in common: the last part of their names, in a list's words and with no prime."""
    words = name.rpartition(".")[2].rstrip("'").split("_")
    return "_".join(_IN_A_LIST.get(word, word) for word in words)


def families(keys: Mapping[str, Collection[str]]) -> list[list[str]]:
    """The files, given with their theorems' twin keys, in groups."""
    having = defaultdict(list)
    for file in sorted(keys):
        for key in set(keys[file]):
            having[key].append(file)
    pairs = (combinations(files, 2) for files in having.values() if len(files) <= _TOO_COMMON)
    family = {file: [file] for file in keys}
    for (one, other), shared in Counter(pair for some in pairs for pair in some).items():
        related = shared >= FAMILY_SHARE * max(len(keys[one]), len(keys[other]))
        if related and family[one] is not family[other]:
            joined = sorted(family[one] + family[other])
            family.update(dict.fromkeys(joined, joined))
    return sorted({files[0]: files for files in family.values()}.values())


def held_out(
    keys: Mapping[str, Collection[str]], share: float, seed: int, decided: Mapping[str, bool] | None = None
) -> set[str]:
    """Whole families, in a seeded order, up to about that share of the theorems. Never all of them.

    `decided` says for some files whether they are held out. They stay so, since a model may have been trained on
    the earlier split, and the new files of their families join them.
    """

    def size(files: Collection[str]) -> int:
        return sum(len(keys[file]) for file in files)

    groups, chosen, open_groups = [files for files in families(keys) if size(files)], [], []
    for files in groups:
        sides = {file: decided[file] for file in files if decided and file in decided}
        if sides:
            chosen += [file for file in files if sides.get(file, all(sides.values()))]
        else:
            open_groups.append(files)
    for files in sorted(
        open_groups, key=lambda files: hashlib.sha256(f"{seed} {files[0]}".encode()).digest()
    ):
        if size(chosen) + size(files) <= share * size(keys):
            chosen += files
    if not chosen and share and open_groups and len(groups) > 1:
        chosen = min(open_groups, key=size)
    return set(chosen)
