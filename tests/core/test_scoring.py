import json
from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.metrics import make_scorer

from bvdask import UserError
from bvdask.core.scoring import Metric, resolve_metrics

PINBALL = make_scorer(metrics.mean_pinball_loss, alpha=np.float64(0.9), greater_is_better=False)


def restore_metric(scorer):
    record = resolve_metrics(scorer)[0].to_record()
    return Metric.from_record(json.loads(json.dumps(record, allow_nan=False)))


def test_scorers_are_named_by_scikit_learn_their_arguments_or_their_key():
    resolved = resolve_metrics(["roc_auc", metrics.get_scorer("f1_macro"), PINBALL])
    expected = ["roc_auc", "f1_macro", "neg_mean_pinball_loss(alpha=0.9)"]
    assert [metric.name for metric in resolved] == expected
    assert [metric.describe() for metric in resolved] == [
        "ROC AUC",
        "F1 (average='macro')",
        "mean pinball loss (alpha=0.9)",
    ]
    assert [metric.name for metric in resolve_metrics({"upper": PINBALL})] == ["upper"]
    assert resolve_metrics(None) == []


def test_every_named_scorer_is_rebuilt_from_its_record():
    for name in metrics.get_scorer_names():
        assert restore_metric(name).to_record() == resolve_metrics(name)[0].to_record()


def test_a_record_keeps_the_arguments_and_the_sign():
    y, predicted = np.array([0.0, 10.0]), np.array([2.0, 6.0])
    expected = -(0.1 * 2 + 0.9 * 4) / 2
    wrapped = make_scorer(partial(metrics.mean_pinball_loss, alpha=0.9), greater_is_better=False)
    for scorer in (PINBALL, wrapped):
        assert restore_metric(scorer).evaluate(y, predicted, None, None) == pytest.approx(expected)
    precision = restore_metric(make_scorer(metrics.precision_score, zero_division=np.nan))
    assert np.isnan(precision.arguments["zero_division"])


def test_a_record_holds_no_secret_and_no_code():
    def query_cost(y_true, y_pred, api_key, rate):
        return 0.0

    (metric,) = resolve_metrics(make_scorer(query_cost, api_key="hunter2-key", rate=2))
    assert metric.name == "query_cost(rate=2)"
    assert "hunter2" not in json.dumps(metric.to_record())
    with pytest.raises(UserError, match=r"query_cost.*Pass it"):
        Metric.from_record(metric.to_record())


@pytest.mark.parametrize("function", ["os.getcwd", "make_scorer", "pairwise_distances", "__doc__"])
def test_a_record_names_only_metric_functions(function):
    record = resolve_metrics("accuracy")[0].to_record() | {"function": function}
    with pytest.raises(UserError, match=r"not a function of sklearn\.metrics"):
        Metric.from_record(record)


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("log_loss", "Did you mean 'neg_log_loss'"),
        ("AUC", "Did you mean 'roc_auc'"),
        (lambda estimator, X, y: 0.0, "make_scorer"),
        (metrics.f1_score, "'f1_score'.*make_scorer"),
        (["f1", "f1"], "'f1' twice"),
        ({"f1", "accuracy"}, "Use a list"),
        ({"cost": "f1", "cost_low": "recall"}, "'cost_low'.*Rename"),
        ({1: "f1"}, "key 1"),
    ],
)
def test_invalid_scoring_is_explained(scoring, message):
    with pytest.raises(UserError, match=message):
        resolve_metrics(scoring)


@pytest.mark.parametrize(
    ("name", "classes", "message"),
    [
        ("accuracy", None, "does not suit a regression"),
        ("neg_log_loss", None, "does not suit a regression"),
        ("r2", [0, 1], "does not suit a classification"),
        ("f1", [0, 1, 2], "3 classes.*f1_macro"),
        ("roc_auc", [0, 1, 2], "roc_auc_ovr"),
        ("f1", ["no", "yes"], r"make_scorer\(sklearn.metrics.f1_score, .*pos_label='yes'\)"),
        ("average_precision", ["no", "yes"], "pos_label='yes', response_method="),
        ("neg_max_error", None, "takes no sample_weight"),
        ("roc_auc_ovo", [0, 1, 2], "sample_weight is not supported"),
    ],
)
def test_a_scorer_that_does_not_suit_the_target_is_refused(name, classes, message):
    with pytest.raises(UserError, match=message):
        resolve_metrics(name)[0].check_target(classes, weighted=True)
