import numpy as np
import pytest

from qphead.experiments.studies import plausibility
from qphead.experiments.studies.plausibility import Triplets


@pytest.fixture
def folder(tmp_path):
    np.savez(tmp_path / "words.npz", objects=np.eye(4), predicates=np.eye(3, 4))
    (tmp_path / "Train_Counts.csv").write_text(
        "count,subject_idx,predicate_idx,object_idx\n5,3,2,3\n"
    )
    (tmp_path / "zeroshot.csv").write_text(
        "subject_idx,object_idx,predicate_idx\n3,3,2\n3,2,2\n1,2,1\n"
    )
    return tmp_path


def test_the_figures_of_a_known_ranking(folder, monkeypatch):
    scores = np.arange(48.0).reshape(4, 3, 4)
    monkeypatch.setattr(plausibility, "fit_triplet_plausibility", lambda *_, method: scores)
    # Of 18 triplets the cut keeps three, and the best is seen. Of the two to find, one beats all
    # 15 others, and one beats a single one.
    assert Triplets.read(folder).rank("paper", 0) == pytest.approx(
        {"triplets": 2, "AUC": 16 / 30, "Recall": 0.5, "Precision": 0.5, "F1": 0.5}
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("words.npz", "text", "must hold the arrays"),
        ("zeroshot2.csv", "", "needs one file named like zeroshot"),
        ("Train_Counts.csv", "subject_idx,predicate_idx,object_idx\n1,1,1", "a column count"),
    ],
)
def test_a_bad_folder_is_named(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        Triplets.read(folder)
