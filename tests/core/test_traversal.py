from functools import cache, partial, wraps

import numpy as np
import pytest
from scipy import special, stats
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from bvdask.core.traversal import is_library_estimator
from bvdask.learners import C45Classifier


class CustomSVC(SVC):
    pass


class CustomSplitter(KFold):
    pass


def custom_function(*arguments):
    return 0


@pytest.mark.parametrize(
    "estimator",
    [
        C45Classifier(),
        make_pipeline(FunctionTransformer(np.log1p), FunctionTransformer(special.expit), SVC()),
        SelectKBest(partial(mutual_info_classif, random_state=0)),
        RandomizedSearchCV(SVC(), {"C": stats.expon()}, scoring=make_scorer(f1_score), cv=KFold()),
        FrozenEstimator(SVC().fit([[0], [1]], [0, 1])),
    ],
)
def test_library_code_is_recognised(estimator):
    assert is_library_estimator(estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        CustomSVC(),
        SVC(kernel=lambda left, right: left @ right.T),
        GridSearchCV(make_pipeline(SVC()), {"svc": [CustomSVC()]}),
        GridSearchCV(SVC(), {}, cv=CustomSplitter()),
        GridSearchCV(SVC(), {}, scoring={"score": make_scorer(custom_function)}),
        KNeighborsClassifier(metric_params={"weight": partial(custom_function, 1)}),
        FunctionTransformer(np.vectorize(custom_function)),
        FunctionTransformer(wraps(f1_score)(lambda X: X)),
        FunctionTransformer(cache(lambda X: X)),
        FrozenEstimator(CustomSVC().fit([[0], [1]], [0, 1])),
    ],
)
def test_user_code_is_found_at_any_depth(estimator):
    assert not is_library_estimator(estimator)
