import pytest

from lean_bridge.development import split

FILES = {
    "List": ["map_map", "map_id", "length_map", "head_map"],
    "Array": ["map_map", "map_id", "size_map"],
    "Vector": ["size_map", "toArray_map"],
    **{f"Other{n}": [f"own_{n}_{i}" for i in range(8)] + ["ext"] for n in range(6)},
    "Empty": [],
}


def test_twins_join_files_through_one_another_and_one_common_name_does_not():
    assert [files for files in split.families(FILES) if len(files) > 1] == [["Array", "List", "Vector"]]


def test_a_family_falls_on_one_side_whatever_the_seed():
    sides = [split.held_out(FILES, 0.3, seed) for seed in range(30)]
    assert {len(side & {"List", "Array", "Vector"}) for side in sides} == {0, 3}
    assert {sum(len(FILES[file]) for file in side) for side in sides} == {18}


@pytest.mark.parametrize(
    ("files", "share", "expected"),
    [({"A": "ab"}, 0.1, set()), ({"A": "abc", "B": "de"}, 0.1, {"B"}), ({"A": "abc", "B": "de"}, 0, set())],
)
def test_a_small_project_holds_out_its_smallest_family_if_it_has_two(files, share, expected):
    assert split.held_out(files, share, 0) == expected


def test_a_file_keeps_its_side_when_others_come_and_go():
    for seed in range(30):
        before = {file: keys for file, keys in FILES.items() if file not in ("Other0", "Vector")}
        first = split.held_out(before, 0.3, seed)
        second = split.held_out(FILES, 0.3, seed, {file: file in first for file in before})
        assert second & set(before) == first
        assert ("Vector" in second) == ("List" in second)


def test_twins_are_known_in_each_containers_words():
    assert (
        split.twin_key("Array.size_push'")
        == split.twin_key("List.length_concat")
        != split.twin_key("List.length")
    )
