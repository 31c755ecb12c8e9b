"""The families that fit naive Bayes and KDB in a study."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bvdask.core.family import Family, Footprint, Models, PartitionedFamily, Pass, TrainSize
from bvdask.core.schema import PROBABILITY
from bvdask.core.table import Layout, Sample
from bvdask.learners.bayes import footprint, kdb
from bvdask.learners.bayes.feature_major import Integers, Matrix, get_matrix
from bvdask.learners.bayes.naive import NaivePass, get_weighted_rows


def _get_head(sample: Sample, size: int) -> tuple[Matrix, Integers]:
    return get_matrix(sample.X)[:size], sample.y[:size]


def _get_dimensions(sample: Sample) -> tuple[Integers, int]:
    """The features' cardinalities and the number of classes."""
    if sample.classes is None:
        raise ValueError("Naive Bayes and KDB predict classes, not numbers. Choose a regressor.")
    return sample.X.layout.cardinalities, len(sample.classes)


def _get_variants(members: Sequence[Any]) -> list[kdb.KDBVariant]:
    return [kdb.KDBVariant(member.k, member.selective) for member in members]


class _BayesFamily(Family):
    def get_responses(self, member: Any) -> frozenset[str]:
        return frozenset({PROBABILITY})


class _NaiveFamily(_BayesFamily):
    def supports_weights(self, member: Any) -> bool:
        return True

    @abstractmethod
    def _create_pass(self, members: Sequence[Any], sample: Sample, size: int) -> NaivePass: ...

    def fit(
        self, members: Sequence[Any], sample: Sample, train_sizes: Sequence[TrainSize]
    ) -> Iterator[Models]:
        for size, _ in train_sizes:
            start = time.perf_counter()
            naive_pass = self._create_pass(members, sample, size)
            total = naive_pass.compute_statistics(*get_weighted_rows(sample, size))
            models = naive_pass.finish(total)
            models.add_seconds(time.perf_counter() - start)
            yield models


@dataclass(frozen=True)
class GaussianFamily(_NaiveFamily, PartitionedFamily):
    """Gaussian naive Bayes, in one pass."""

    def _create_pass(self, members: Sequence[Any], sample: Sample, size: int) -> NaivePass:
        return NaivePass.for_gaussian(*_get_dimensions(sample), len(members))

    def head_rows(self, members: Sequence[Any]) -> int:
        return 0

    def first_pass(self, members: Sequence[Any], head: Sample, train_size: TrainSize) -> Pass:
        return self._create_pass(members, head, train_size.size)

    def footprint(
        self, members: Sequence[Any], layout: Layout, n_classes: int, size: int
    ) -> Footprint:
        return footprint.estimate_gaussian(layout, n_classes, size)


@dataclass(frozen=True)
class DiscretisedFamily(_NaiveFamily):
    """Discretised naive Bayes, whose cuts need each feature's values sorted in memory."""

    def _create_pass(self, members: Sequence[Any], sample: Sample, size: int) -> NaivePass:
        rows = get_weighted_rows(sample, size)
        return NaivePass.for_discretised(*rows, *_get_dimensions(sample), len(members))

    def footprint(
        self, members: Sequence[Any], layout: Layout, n_classes: int, size: int
    ) -> Footprint:
        return footprint.estimate_discretised(layout, n_classes, size)


@dataclass(frozen=True)
class KDBFamily(_BayesFamily, PartitionedFamily):
    """KDB and selective KDB of any k, which share their first two passes if they share `bins`."""

    bins: int | str

    def head_rows(self, members: Sequence[Any]) -> int:
        return kdb.MAX_CUT_ROWS

    def first_pass(
        self, members: Sequence[Any], head: Sample, train_size: TrainSize
    ) -> kdb.KDBPass:
        rows = _get_head(head, min(train_size.size, kdb.MAX_CUT_ROWS))
        return kdb.create_first_pass(
            _get_variants(members), self.bins, rows, *_get_dimensions(head), train_size.size
        )

    def fit(
        self, members: Sequence[Any], sample: Sample, train_sizes: Sequence[TrainSize]
    ) -> Iterator[Models]:
        for train_size in train_sizes:
            start = time.perf_counter()
            first = self.first_pass(members, sample, train_size)
            binning_seconds = time.perf_counter() - start
            models = first.run(*_get_head(sample, train_size.size))
            models.add_seconds(binning_seconds)
            yield models

    def footprint(
        self, members: Sequence[Any], layout: Layout, n_classes: int, size: int
    ) -> Footprint:
        return footprint.estimate_kdb(_get_variants(members), self.bins, layout, n_classes, size)
