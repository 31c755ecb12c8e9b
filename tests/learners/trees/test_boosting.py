import numpy as np
import pytest

from bvdask.learners import C45Classifier, MultiBoostClassifier
from tests.learners.trees.tables import make_problem


@pytest.mark.parametrize(
    ("size", "restarts", "restart_before"),
    [(10, True, {4, 7, 10}), (10, False, set()), (16, True, {4, 8, 12, 16}), (1, True, set())],
)
def test_matches_the_reference_implementation(size, restarts, restart_before):
    table = make_problem(1, 800, ["continuous", "rounded", 3, 12], 2, missing=0.1)
    n, rng = table.n_train, np.random.default_rng(7)
    weights, votes, vote_totals = np.ones(n), [], np.zeros((len(table.X), table.n_classes))
    for number in range(1, size + 1):
        if number in restart_before:
            weights = -np.log(rng.integers(1, 1000, n) / 1000)
            weights *= n / weights.sum()
        predicted = table._replace(weights=weights).fit(C45Classifier()).predict(table.X)
        misclassified = predicted[:n] != table.y[:n]
        error = weights[misclassified].sum() / n
        votes.append(np.log((1 - error) / error))
        vote_totals[np.arange(len(vote_totals)), predicted] += votes[-1]
        weights = np.maximum(weights / np.where(misclassified, 2 * error, 2 * (1 - error)), 1e-8)

    model = table.fit(MultiBoostClassifier(size, restarts=restarts, random_state=7))
    assert model.estimator_weights_ == pytest.approx(votes)
    assert (model.predict(table.X) == vote_totals.argmax(axis=1)).all()
    assert model.predict_proba(table.X) == pytest.approx(vote_totals / sum(votes))
    margins = (vote_totals[:, 1] - vote_totals[:, 0]) / sum(votes)
    assert model.decision_function(table.X) == pytest.approx(margins)


def test_perfect_trees_are_kept_and_boosting_goes_on():
    y = np.arange(100) % 2
    model = MultiBoostClassifier(random_state=0).fit(y[:, None], y)
    assert model.estimator_weights_ == pytest.approx([np.log(1e10)] * 10)


def test_falls_back_to_one_tree_if_every_error_rate_exceeds_half():
    y = np.r_[np.arange(500) % 5, 3]
    model = MultiBoostClassifier(random_state=0).fit(np.zeros((501, 1)), y)
    assert model.n_nodes_ == 1
    assert model.predict([[0]]) == [3]
    assert model.decision_function([[0]]).tolist() == [[-1, -1, -1, 1, -1]]


def test_zero_weight_rows_stay_excluded_after_a_restart():
    table = make_problem(2, 400, ["continuous", 4], weights="counts")
    relabelled = table._replace(y=np.where(table.weights == 0, 0, table.y))
    first, second = (t.fit(MultiBoostClassifier(random_state=0)) for t in (table, relabelled))
    assert (first.predict(table.X) == second.predict(table.X)).all()
