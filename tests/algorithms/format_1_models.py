"""The models of format_1_records.json. To write that file, run this one with commit 9b83096."""

import json
from pathlib import Path

from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from bvdask.algorithms import expand_grid, resolve

OFFSET = 1


class Service(GaussianNB):
    def __init__(self, api_key=None, accessToken=None, connection=None, sort_key="age"):
        self.api_key, self.accessToken = api_key, accessToken
        self.connection, self.sort_key = connection, sort_key


def create_search(n_splits=3, C=2):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X + OFFSET), SVC())
    grid = {"svc": [SVC(C=C), GaussianNB()]}
    return GridSearchCV(pipeline, grid, cv=KFold(n_splits), scoring=make_scorer(f1_score))


def create_algorithms(secret="hunter2"):
    forests = [RandomForestClassifier(max_depth=depth) for depth in (2, 3)]
    return [
        resolve(SVC(C=2), name="svm"),
        resolve(create_search(), name="search"),
        resolve(Service(secret)),
        resolve(Service(accessToken=secret, connection=f"host=db password={secret}")),
        resolve(Service(connection=f"db://me:{secret}@host"), name="url"),
        *expand_grid("bag", BaggingClassifier(), {"estimator": forests}),
        *expand_grid("keys", Service(), {"accessToken": [secret]}),
    ]


if __name__ == "__main__":
    from bvdask.study.planning import _record

    records = {algorithm.name: _record(algorithm) for algorithm in create_algorithms()}
    Path(__file__).with_name("format_1_records.json").write_text(json.dumps(records) + "\n")
