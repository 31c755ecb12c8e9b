import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from bvdask.learners import KDBClassifier, NaiveBayesClassifier


@parametrize_with_checks(
    [
        NaiveBayesClassifier(),
        NaiveBayesClassifier(discretise=True),
        KDBClassifier(),
        KDBClassifier(selective=True, bins="mdl"),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (NaiveBayesClassifier, "discretise", "no"),
        (KDBClassifier, "k", -1),
        (KDBClassifier, "k", 1.5),
        (KDBClassifier, "bins", 1),
        (KDBClassifier, "bins", "width"),
    ],
)
def test_bad_parameters_are_refused_alone_and_in_a_study(estimator_class, name, value):
    estimator = estimator_class(**{name: value})
    with pytest.raises(ValueError, match=name):
        estimator.fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=name):
        estimator.study_family()
