"""Fit several output-code ensembles together, each with the same result as a separate fit.

A single estimator is the case of one ensemble, so a study and `fit` run the same code.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvdask.core.family import Family, Footprint, Models, TrainSize
from bvdask.core.schema import DECISION_VALUE, PREDICTION, PROBABILITY
from bvdask.core.table import Layout, Sample, Table
from bvdask.learners.ecoc.cholesky import Matrix
from bvdask.learners.ecoc.codes import (
    Code,
    CodeDesign,
    Dichotomies,
    decode_margins,
    estimate_probabilities,
)
from bvdask.learners.ecoc.scaling import ImputingScaler
from bvdask.learners.responses import ClassifierModels, Responses
from bvdask.learners.weights import scale_to_row_counts

_BLOCK_VALUES = 1 << 20
"""About how many values the widest array holds while a block of rows is predicted."""


class Checkpoint(NamedTuple):
    """The binary learners of one code at one *strength*: an SVM's C, or a network's epochs."""

    state: Any
    size: float


class Trainer(ABC):
    """Trains one type of binary learner, at one capacity, for all of a code's columns."""

    def select_basis(self, training: Matrix) -> Matrix:
        """Return the training rows that `transform` needs."""
        return training[:0].copy()

    def transform(self, X: Matrix, basis: Matrix) -> Matrix:
        """Transform standardised rows into the learners' input, which all codes share."""
        return X

    def select_problems(self, dichotomies: Dichotomies) -> tuple[Dichotomies, Code]:
        """The problems to train on, and the code that decodes their learners' margins."""
        return dichotomies, dichotomies.code

    @abstractmethod
    def train(
        self, features: Matrix, problems: Dichotomies, strengths: Sequence
    ) -> Iterator[Checkpoint]:
        """Yield a checkpoint per ascending strength, independent of the other `strengths`."""

    @abstractmethod
    def iter_margins(self, features: Matrix, states: Sequence[Any]) -> Iterator[Matrix]:
        """Yield each checkpoint's (column, row) margins, in a buffer that may be reused."""

    def estimate_memory(self, n_rows: int, n_features: int, n_columns: int) -> Footprint:
        """Estimate the bytes that `train` works in and that one checkpoint holds; 0 if unknown."""
        return Footprint(0, 0)


class EnsembleConfig(NamedTuple):
    """The settings of one ensemble, apart from its trainer."""

    design: CodeDesign
    strength: float
    decoding: str


class _StrengthPath(NamedTuple):
    """The checkpoints of one code design, in order of strength."""

    code: Code
    strengths: list[float]
    states: list[Any]


class CodeEnsembles(ClassifierModels):
    """One ensemble per config, fitted on `matrix` and the class codes `y`."""

    def __init__(
        self,
        trainer: Trainer,
        configs: Sequence[EnsembleConfig],
        matrix: Matrix,
        cardinalities: NDArray[np.int64],
        y: NDArray[np.integer],
        n_classes: int,
        weights: NDArray[np.float64] | None,
    ) -> None:
        start = time.perf_counter()
        self.trainer, self.configs = trainer, list(configs)
        if weights is not None:
            weights = scale_to_row_counts(weights)
            positive = weights > 0
            matrix, y, weights = matrix[positive], y[positive], weights[positive]
        self.n_classes = n_classes
        self.total_weight = len(y) if weights is None else float(weights.sum())
        self.present_classes, y = np.unique(y, return_inverse=True)
        n_present = len(self.present_classes)
        self.codes = {config.design: config.design.build_code(n_present) for config in configs}
        self.scaler = ImputingScaler(matrix, cardinalities, weights)
        X = self.scaler(matrix)
        self.basis = trainer.select_basis(X)
        features = trainer.transform(X, self.basis)
        shared_seconds = time.perf_counter() - start

        self.paths: dict[CodeDesign, _StrengthPath] = {}
        seconds, sizes = {}, {}
        for design, code in self.codes.items():
            start = time.perf_counter()
            strengths = sorted({config.strength for config in configs if config.design == design})
            problems, decoder = trainer.select_problems(Dichotomies(design, code, y, weights))
            path = self.paths[design] = _StrengthPath(decoder, strengths, [])
            checkpoints = trainer.train(features, problems, strengths)
            for strength, checkpoint in zip(strengths, checkpoints, strict=True):
                path.states.append(checkpoint.state)
                seconds[design, strength] = shared_seconds + time.perf_counter() - start
                sizes[design, strength] = checkpoint.size
        self.seconds = [seconds[config.design, config.strength] for config in configs]
        self.sizes = [sizes[config.design, config.strength] for config in configs]

    def iter_scores(self, matrix: Matrix) -> Iterator[tuple[int, slice, Matrix]]:
        """Yield a config's index, a row slice, and its (present class, row) scores."""
        max_width = max(*self.basis.shape, *(max(code.shape) for code in self.codes.values()))
        step = max(_BLOCK_VALUES // max_width, 1)
        for start in range(0, len(matrix), step):
            rows = slice(start, start + step)
            features = self.trainer.transform(self.scaler(matrix[rows]), self.basis)
            for design, path in self.paths.items():
                checkpoints = self.trainer.iter_margins(features, path.states)
                for strength, margins in zip(path.strengths, checkpoints, strict=True):
                    for index, config in enumerate(self.configs):
                        if (config.design, config.strength) == (design, strength):
                            yield index, rows, decode_margins(path.code, margins, config.decoding)

    def _compute_response(self, name: str, index: int, scores: Matrix) -> NDArray[Any]:
        """Convert config `index`'s scores to class codes, or to (row, declared class) values."""
        if name == PREDICTION:
            return self.present_classes[scores.argmax(axis=0)]  # A tie goes to the lowest code.
        if name == PROBABILITY:
            scores = estimate_probabilities(scores, self.configs[index].decoding, self.total_weight)
        values = np.full(
            (self.n_classes, scores.shape[1]), 0 if name == PROBABILITY else -np.inf, float
        )
        values[self.present_classes] = scores
        if name == DECISION_VALUE and self.n_classes == 2:
            values = (values - values[::-1]) / 2
        return values.T

    def predict_response(self, matrix: Matrix, name: str) -> NDArray[Any]:
        """Return one response of an estimator's single ensemble, in double precision."""
        blocks = self.iter_scores(matrix)
        return np.concatenate([self._compute_response(name, 0, scores) for *_, scores in blocks])

    def fill_responses(self, X: Table, outputs: Responses) -> None:
        for index, rows, scores in self.iter_scores(X.matrix):
            for name, output in outputs.items():
                output[index, rows] = self._compute_response(name, index, scores)


def estimate_footprint(
    trainer: Trainer,
    configs: Sequence[EnsembleConfig],
    n_rows: int,
    n_features: int,
    n_classes: int,
) -> Footprint:
    """Upper estimates of the bytes that `CodeEnsembles` needs."""
    widths = [config.design.count_columns(n_classes) for config in configs]
    estimates = [trainer.estimate_memory(n_rows, n_features, width) for width in widths]
    working, models = zip(*estimates, strict=True)
    matrix, codes = 8 * n_rows * n_features, 4 * 8 * n_classes * sum(widths)
    # Probabilities take five more (class, row) arrays, on blocks sized by the widest array.
    predicting = 8 * _BLOCK_VALUES * (6 + 5 * min(n_classes / max(widths), 1))
    return Footprint(5 * matrix + max(working), matrix + codes + sum(models) + int(predicting))


@dataclass(frozen=True)
class CodeFamily(Family):
    """The ensembles and standalone base learners that share one trainer."""

    trainer: Trainer
    bootstrap: bool | None
    """Set where bootstrapped and plain members share no work, which makes them separate tasks."""

    def get_responses(self, member: Any) -> frozenset[str]:
        return frozenset({PROBABILITY, DECISION_VALUE})

    def supports_weights(self, member: Any) -> bool:
        return True

    def fit(
        self, members: Sequence[Any], sample: Sample, train_sizes: Sequence[TrainSize]
    ) -> Iterator[Models]:
        for size, seed in train_sizes:
            configs = [member._get_config(seed) for member in members]
            head, n_classes = sample[:size], len(sample.classes or ())
            matrix, cardinalities = head.X.matrix, head.X.layout.cardinalities
            yield CodeEnsembles(
                self.trainer, configs, matrix, cardinalities, head.y, n_classes, head.weights
            )

    def footprint(
        self, members: Sequence[Any], layout: Layout, n_classes: int, size: int
    ) -> Footprint:
        configs = [member._get_config(0) for member in members]
        return estimate_footprint(self.trainer, configs, size, len(layout.features), n_classes)
