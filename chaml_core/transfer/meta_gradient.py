"""The gradient of Eq. 6 over a step's cities: one city to a core, or all of them in one batch for a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaml_core.models.base import Batch, Recommender, Weights
from chaml_core.runtime.cores import in_parallel
from chaml_core.runtime.tensor_trees import flatten_tree, map_tensors, to_device
from chaml_core.transfer.maml import RATE_SETTINGS, AdaptConfig, descent_step, query_loss, support_share
from chaml_core.transfer.weights import require_finite


@dataclass(frozen=True)
class TaskBatch:
    """A task's batches, and the stream for its dropout."""

    support: Batch | None
    query: Batch
    rng: torch.Generator | None


@dataclass(frozen=True)
class TaskResult:
    loss: float
    user: Tensor  # [R] of each query request
    hardness: Tensor  # [R]


def parallel_gradient(
    recommender: Recommender,
    weights: Weights,
    draws: Sequence[Callable[[], TaskBatch]],
    adapt: AdaptConfig,
    second_order: bool,
) -> tuple[list[TaskResult], list[Tensor]]:
    def learn(draw: Callable[[], TaskBatch]) -> tuple[TaskResult, tuple[Tensor, ...]]:
        task = draw()
        loss, scores = query_loss(
            recommender, weights, task.support, task.query, adapt, second_order=second_order, rng=task.rng
        )
        weighted = loss * recommender.task_weight(task.query)
        gradients = torch.autograd.grad(weighted, list(weights.values()), materialize_grads=True)
        return TaskResult(loss.item(), task.query.user, recommender.hardness(scores, task.query)), gradients

    results, gradients = zip(*in_parallel(learn, draws), strict=True)
    return list(results), [torch.stack(of_cities).sum(0) for of_cities in zip(*gradients, strict=True)]


def batched_gradient(
    recommender: Recommender,
    weights: Weights,
    draws: Sequence[Callable[[], TaskBatch]],
    adapt: AdaptConfig,
    second_order: bool,
) -> tuple[list[TaskResult], list[Tensor]]:
    """Compute what `parallel_gradient` does, in one pass of the network with each city's own adapted weights."""
    tasks = list(in_parallel(lambda draw: draw(), draws))
    losses, scores = (values.cpu() for values in stacked_losses(recommender, weights, tasks, adapt, second_order))
    total = (losses * torch.tensor([recommender.task_weight(task.query) for task in tasks])).sum()
    gradients = torch.autograd.grad(
        require_finite(total, RATE_SETTINGS), list(weights.values()), materialize_grads=True
    )
    results = []
    for task, loss, padded in zip(tasks, losses.tolist(), scores.detach(), strict=True):
        requests, candidates = task.query.importance_weight.shape
        hardness = recommender.hardness(padded[:requests, :candidates], task.query)
        results.append(TaskResult(loss, task.query.user, hardness))
    return results, [gradient.contiguous() for gradient in gradients]


def stacked_losses(
    recommender: Recommender, weights: Weights, tasks: Sequence[TaskBatch], adapt: AdaptConfig, second_order: bool
) -> tuple[Tensor, Tensor]:
    """Each city's query loss [B] and scores [B, R, C] after its local steps (Eq. 5), on the device."""
    device, rng = recommender.hardware.device, recommender.hardware.device_rng(tasks[0].rng)
    start, names = to_device(weights, device), recommender.adapted_names(adapt.scope)
    # A city with no support set goes through the motions on its queries, and its steps count for nothing.
    has_support = torch.tensor([task.support is not None for task in tasks], device=device)
    shares = torch.tensor(
        [support_share(recommender, task.support, task.query, adapt) for task in tasks], device=device
    )
    steps = adapt.steps if any(task.support is not None for task in tasks) else 0
    queries = to_device(_stacked([task.query for task in tasks]), device)
    supports = to_device(_stacked([task.support or task.query for task in tasks]), device) if steps else queries
    # vmap takes lists of tensors, not dataclasses.
    (support_leaves, _), (query_leaves, structure) = flatten_tree(supports), flatten_tree(queries)

    def of_city(
        support_tensors: list[Tensor], query_tensors: list[Tensor], has_support: Tensor, share: Tensor
    ) -> tuple[Tensor, Tensor]:
        support, query, current = structure.unflatten(support_tensors), structure.unflatten(query_tensors), start

        def support_loss(adapting: Weights, others: Weights) -> Tensor:
            scores = recommender.scores_on_device(others | adapting, support.inputs, rng)
            return recommender.loss(scores, support) * has_support

        losses = []
        for _ in range(steps):
            gradients, loss = torch.func.grad_and_value(support_loss)({name: current[name] for name in names}, current)
            losses.append(loss)
            if not second_order:
                gradients = map_tensors(Tensor.detach, gradients)
            current = descent_step(current, gradients, adapt)
        scores = recommender.scores_on_device(current, query.inputs, rng)
        loss = recommender.loss(scores, query)
        return loss + share * (losses[0] - loss) if steps else loss, scores

    return torch.func.vmap(of_city, randomness="different")(support_leaves, query_leaves, has_support, shares)


def _stacked(batches: Sequence[Batch]) -> Batch:
    """Pads every axis with zeros. A padded request weighs nothing, and keeps an answer so that its loss is finite."""

    def stack(*tensors: Tensor) -> Tensor:
        shape = [max(sizes) for sizes in zip(*(values.shape for values in tensors), strict=True)]
        gaps = ([most - size for most, size in zip(shape, values.shape, strict=True)] for values in tensors)
        sides = ([side for gap in reversed(of_one) for side in (0, gap)] for of_one in gaps)
        return torch.stack([pad(values, widths) for values, widths in zip(tensors, sides, strict=True)])

    batch = map_tensors(stack, *batches)
    return replace(batch, importance_weight=batch.importance_weight.index_fill(2, torch.tensor([0]), 1))
