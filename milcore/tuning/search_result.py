"""The immutable result of the search so far. Each search step returns a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, Self

import numpy as np

from milcore.core import Pooling
from milcore.linalg import Matrix
from milcore.preprocessing.feature_map_cache import FeatureMap, FeatureMapCache
from milcore.preprocessing.subsampling import RowPriority
from milcore.tuning.candidates import Candidate, GeneralCandidate, ModelFamily, PooledCandidate
from milcore.tuning.config import SearchConfig
from milcore.tuning.scoring import CandidateT, GeneralScorer, OutOfFoldScorer, PooledScorer


@dataclass(frozen=True, eq=False)
class SearchResult(Generic[CandidateT]):
    """The scored candidates, and the scorer with which further ones are fitted.

    Attributes:
        fixed_pooling: The only pooling to use. If None, the search uses `config.pooling_grid`.
        candidates: In order of increasing loss.
        baselines: Those of `candidates` that use only bag means, and that the others must
            outperform.
        direction: The direction of the instance-level candidates that may enter the model.
    """

    scorer: OutOfFoldScorer[CandidateT]
    cache: FeatureMapCache
    fixed_pooling: Pooling | None
    candidates: tuple[CandidateT, ...] = ()
    baselines: tuple[CandidateT, ...] = ()
    direction: int = 1

    @property
    def config(self) -> SearchConfig:
        """The thresholds of the search."""
        return self.scorer.config

    @property
    def is_subsampled(self) -> bool:
        """Whether the candidates are trained on a subset of the instances."""
        return self.cache.training_bags.is_subsampled

    @property
    def is_large_dataset(self) -> bool:
        """Whether there is enough data for the search to stop early."""
        subsample = self.cache.training_bags.uniform_subsample
        return (
            len(self.scorer.sample) >= self.config.large_dataset_bag_count
            and subsample.row_count >= self.config.large_dataset_row_count
        )

    def report_progress(self, message: str) -> None:
        """Print `message` if the estimator is verbose."""
        self.scorer.settings.report(message, None, None)

    def compute_features(self, feature_map: FeatureMap) -> Matrix:
        """Apply an instance-level map to the rows that the scorer trains on."""
        return self.cache.transform_subsample(feature_map, self.scorer.subsample)

    def get_instance_candidates(self, direction: int) -> list[CandidateT]:
        """Return the instance-level candidates of `direction`, best first."""
        return [
            candidate
            for candidate in self.candidates
            if not candidate.family.is_bag_level and candidate.params.direction == direction
        ]

    def get_best_instance_candidate(self, direction: int) -> CandidateT:
        """Return the best instance-level candidate of `direction`."""
        return self.get_instance_candidates(direction)[0]

    def get_best_per_family(self) -> list[CandidateT]:
        """Return each instance-level family's best candidate of `self.direction`, best first."""
        best_candidates: dict[ModelFamily, CandidateT] = {}
        for candidate in self.get_instance_candidates(self.direction):
            best_candidates.setdefault(candidate.family, candidate)
        return list(best_candidates.values())

    def compute_bag_level_z_score(self, candidate: Candidate) -> float:
        """Return the z-score of `candidate` against the best bag-level one; -inf without one."""
        for reference in self.candidates:
            if reference.family.is_bag_level:
                return candidate.compute_z_score(reference)
        return -np.inf

    def with_candidates(self, new_candidates: Iterable[CandidateT]) -> Self:
        """Return a result that also ranks `new_candidates`."""
        return replace(self, candidates=tuple(sort_by_loss([*self.candidates, *new_candidates])))

    def with_replacements(self, replacements: Mapping[CandidateT, CandidateT]) -> Self:
        """Return a result in which each key of `replacements` is replaced, at the same rank."""
        return replace(
            self,
            candidates=tuple(replacements.get(old, old) for old in self.candidates),
            baselines=tuple(replacements.get(old, old) for old in self.baselines),
        )

    def with_subsample(self, compute_priority: RowPriority) -> Self:
        """Return a result whose scorer trains on the instances of highest priority."""
        self.report_progress("subsampling the instances")
        subsample = self.cache.training_bags.make_subsample(compute_priority)
        return replace(self, scorer=replace(self.scorer, subsample=subsample))


@dataclass(frozen=True, eq=False)
class PooledSearchResult(SearchResult[PooledCandidate]):
    """The search result for a loss of pooled bag scores."""

    scorer: PooledScorer


@dataclass(frozen=True, eq=False)
class GeneralSearchResult(SearchResult[GeneralCandidate]):
    """The search result for any other loss."""

    scorer: GeneralScorer


def sort_by_loss(candidates: Iterable[CandidateT]) -> list[CandidateT]:
    """Return `candidates` in order of increasing loss. Ties keep their order."""
    return sorted(candidates, key=lambda candidate: candidate.loss)
