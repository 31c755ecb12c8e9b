import numpy as np

from benchmarks import fit_curve_prior, lcdb
from bvdask.stats import curve_prior


def test_fit_curve_prior_is_calibrated_on_other_curves_and_has_the_shipped_shapes():
    examples = fit_curve_prior.build_examples(lcdb.simulate_curves(200), 4)
    is_test = examples.family_hashes % 4 == 0
    train, test = examples.select_rows(~is_test), examples.select_rows(is_test)
    parameters = fit_curve_prior.fit_network(train, 150)
    parameters |= fit_curve_prior.calibrate_margins(train, 150)

    median, lower, upper = test.predict_change(parameters)[..., 1:]
    residuals = test.changes[:, 1:] - median
    assert np.nanmean(abs(residuals)) < 0.5 * np.nanmean(abs(test.changes[:, 1:]))
    is_covered = (-lower <= residuals) & (residuals <= upper)
    assert 0.9 < is_covered[np.isfinite(residuals)].mean() < 0.99
    shapes = {name: values.shape for name, values in curve_prior.load_parameters().items()}
    assert {name: values.shape for name, values in parameters.items()} == shapes
