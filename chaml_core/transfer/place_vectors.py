"""NeuMF on real user and place ids gives each city its frozen place vectors (appendix A.1.1)."""

import math

import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import embedding, normalize, softplus

from chaml_core.data.catalogue import PlaceVectors, column
from chaml_core.models.base import xavier_weights
from chaml_core.runtime.cores import one_thread
from chaml_core.runtime.hardware import Hardware
from chaml_core.runtime.progress import progress
from chaml_core.runtime.randomness import global_rng_untouched, make_rng
from chaml_core.runtime.settings import Settings
from chaml_core.runtime.tensor_trees import to_device
from chaml_core.transfer.base import TrainingPart
from chaml_core.transfer.weights import require_finite, trainable

MLP_WIDTH = 32


class VectorConfig(Settings):
    """Each city's place vectors, which every recommender but `relational` reads."""

    slice_share: float = Field(default=0.5, gt=0, lt=1, description="A city's earliest events, kept for them alone.")
    epochs: int = Field(default=20, ge=1, description="Most passes over that slice.")
    budget: float = Field(default=0.3, gt=0, description="Most steps, as a share of `steps`.")
    batch_size: int = Field(default=1024, ge=1, description="Visits in a step.")
    negatives: int = Field(default=4, ge=1, description="Negatives for each visit.")
    rate: float = Field(default=0.01, gt=0, description="Adam's learning rate.")


class NeuMF(nn.Module):
    """He et al. (WWW 2017). A row of `users` or `places` holds the product branch's vector, then the MLP branch's."""

    def __init__(self, users: int, places: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.users = nn.Parameter(torch.empty(users, width + MLP_WIDTH))
        self.places = nn.Parameter(torch.empty(places, width + MLP_WIDTH))
        sizes = [(2 * MLP_WIDTH, 32), (32, 16), (16, 8)]
        self.mlp = nn.Sequential(*(layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())))
        self.head = nn.Linear(width + 8, 1)

    def forward(self, user: Tensor, place: Tensor) -> Tensor:
        """Logits [B, n] for `user` [B] and `place` [B, n]."""
        places = embedding(place, self.places)
        users = embedding(user, self.users)[:, None].expand_as(places)
        product = users[..., : self.width] * places[..., : self.width]
        deep = self.mlp(torch.cat([users[..., self.width :], places[..., self.width :]], -1))
        return self.head(torch.cat([product, deep], -1))[..., 0]


class PlaceVectorTraining(TrainingPart):
    device: str = "cpu"
    vectors: VectorConfig = VectorConfig()

    def slice_of(self, samples: pa.Table, split: str) -> tuple[pa.Table, int]:
        """Return the earliest events and their end. Under the paper's split, each user's events before the samples."""
        events = samples.filter(pc.invert(samples["held_out"]))
        if split == "user":
            return events.filter(pc.invert(events["is_support"])), 0
        end = int(column(events, "time_us").kthvalue(math.ceil(self.vectors.slice_share * len(events))).values) + 1
        return events.filter(pc.less(events["time_us"], end)), end

    @one_thread()
    def train(self, name: str, samples: pa.Table, width: int, split: str = "time") -> PlaceVectors:
        """Fit on events that nothing else trains on, and keep the product branch's place table.

        Every vector gets the length of one hashed from an id, which is what a place outside the slice gets.
        """
        settings, rng = self.vectors, make_rng(self.seed, "vectors", name)
        events, slice_end = self.slice_of(samples, split)
        users, places = (events[key].combine_chunks().dictionary_encode() for key in ("user_id", "poi_id"))
        user, place = (torch.tensor(ids.indices.to_numpy(), dtype=torch.long) for ids in (users, places))
        visited = (user << 32 | place).unique()

        device = Hardware.resolve(self.device, "fp32").device
        with global_rng_untouched():
            network = NeuMF(len(users.dictionary), len(places.dictionary), width)
        initial = xavier_weights(network, rng)
        initial |= {key: 0.01 * torch.randn(initial[key].shape, generator=rng) for key in ("users", "places")}
        # With one sign for all axes, places that share visitors end up with a positive cosine.
        initial["head.weight"][:, :width] = 1
        weights = trainable(to_device(initial, device))
        optimiser = torch.optim.Adam(weights.values(), settings.rate, fused=True)
        size = min(settings.batch_size, len(events))
        steps = min(settings.epochs * math.ceil(len(events) / size), self.share_of_steps(settings.budget))
        for _ in progress(range(steps), f"place vectors of {name}"):
            rows = torch.randint(len(events), (size,), generator=rng)
            negatives = torch.randint(len(places.dictionary), (size, settings.negatives), generator=rng)
            keys = user[rows, None] << 32 | negatives
            is_negative = (visited[torch.searchsorted(visited, keys).clamp(max=len(visited) - 1)] != keys).to(device)
            candidates = torch.cat([place[rows, None], negatives], 1)
            logits = functional_call(network, weights, (user[rows].to(device), candidates.to(device)))
            loss = softplus(-logits[:, 0]).mean() + (softplus(logits[:, 1:]) * is_negative).sum(1).mean()
            optimiser.zero_grad()
            require_finite(loss, "vectors.rate").backward()
            optimiser.step()
        vectors = normalize(weights["places"].detach().cpu()[:, :width]) * width**0.5
        return PlaceVectors(places.dictionary, vectors, slice_end)
