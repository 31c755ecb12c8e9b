"""The built-in algorithms' names and specs."""

BUILT_IN = {
    "naive_bayes": "bvdask.learners.NaiveBayesClassifier()",
    "naive_bayes_discrete": "bvdask.learners.NaiveBayesClassifier(discretise=True)",
    "c45": "bvdask.learners.C45Classifier()",
    "c45_unpruned": "bvdask.learners.C45Classifier(prune=False)",
    "c45_unpruned_m1": "bvdask.learners.C45Classifier(prune=False, min_leaf=1)",
    "multiboost": "bvdask.learners.MultiBoostClassifier()",
    "adaboost": "bvdask.learners.MultiBoostClassifier(restarts=False)",
    "bagging": "sklearn.ensemble.BaggingClassifier(c45)",
    "oblique_tree": "bvdask.learners.ObliqueTreeClassifier()",
    "kdb": "bvdask.learners.KDBClassifier(shuffled=True)",
    "selective_kdb": "bvdask.learners.KDBClassifier(selective=True, shuffled=True)",
}
"""The spec that each name stands for."""

WRAPPERS = ("incremental", "blockwise", "external_memory")
"""The functions of `bvdask.learners` that a spec may call by their bare names."""
