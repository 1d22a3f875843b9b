from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from egoview.core.data.scene_splits import assign_splits, compute_split_groups, get_single_split

HASHES = [f"scene {index}" for index in range(150)]
LABELS = [0] * 100 + [1] * 50


def test_assign_splits_stratifies_by_class():
    counts = Counter(zip(LABELS, assign_splits(HASHES, LABELS).tolist(), strict=True))
    assert [counts[0, split] for split in ("train", "val", "test")] == [72, 8, 20]
    assert [counts[1, split] for split in ("train", "val", "test")] == [36, 4, 10]


def test_assign_splits_is_independent_of_scene_order():
    expected = assign_splits(HASHES, LABELS)
    assert (assign_splits(HASHES[::-1], LABELS[::-1])[::-1] == expected).all()


def test_assign_splits_keeps_predefined_splits():
    predefined_splits = ["train"] * 100 + ["val"] * 20 + ["test"] * 30
    assert assign_splits(HASHES, LABELS, predefined_splits).tolist() == predefined_splits


@given(
    st.lists(
        st.tuples(
            st.sampled_from("abcdefghijkl"),
            st.integers(0, 2),
            st.sampled_from(["", "train", "val", "test"]),
        ),
        min_size=1,
    )
)
def test_assign_splits_keeps_duplicates_in_one_split_and_the_test_split_intact(scenes):
    hashes, labels, predefined_splits = map(np.array, zip(*scenes, strict=True))
    splits = assign_splits(hashes.tolist(), labels.tolist(), predefined_splits.tolist())
    assert (splits[predefined_splits == "test"] == "test").all()
    for content_hash in hashes:
        assert len(set(splits[hashes == content_hash]) - {"twin"}) == 1


def test_split_groups_are_transitive_and_named_by_the_smallest_hash():
    groups = compute_split_groups(["d", "c", "c", "b", "a"], ["x", "x", "y", "y", "z"])
    assert groups == ["b", "b", "b", "b", "a"]


def test_split_groups_of_unrelated_scenes_are_their_hashes():
    assert compute_split_groups(["b", "a", "b"], ["x", "y", "z"]) == ["b", "a", "b"]


def test_get_single_split_returns_none_for_mixed_or_unsplit_data():
    cases = (["val", "val"], ["val", "test"], ["all"])
    assert [get_single_split(np.array(splits)) for splits in cases] == ["val", None, None]
