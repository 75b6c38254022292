"""The project's two graph networks in PyTorch Geometric, with sparse matrices, which are its fastest form.

PyTorch would transpose a sparse matrix in every backward pass, so each is given its transpose. A graph's edges are
sorted once, before the clock starts.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import add_self_loops, cumsum, softmax, sort_edge_index

from experiments.benchmarks.speed.jobs import Result, repeat

Mean = tuple[Tensor, Tensor]
"""An averaging matrix and its transpose."""


def means_of(batch: Any) -> list[Mean]:
    """Along the edges, and against them."""
    ways = batch.along_index, batch.against_index
    degrees = [edges[0].bincount() for edges in ways]

    def matrix(way: int, values: Tensor) -> Tensor:
        starts, size = cumsum(degrees[way]).int(), len(batch.x)
        return torch.sparse_csr_tensor(starts, ways[way][1].int(), values, (size, size))

    return [
        (matrix(way, share[ways[way][0]]), matrix(1 - way, share[ways[1 - way][1]]))
        for way, share in enumerate(1 / degree for degree in degrees)
    ]


class Average(torch.autograd.Function):
    """The product of a `Mean` and the nodes."""

    @staticmethod
    def forward(context: Any, nodes: Tensor, mean: Mean) -> Tensor:
        """Keeps the transpose for `backward`."""
        matrix, context.transpose = mean
        return matrix @ nodes

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """The gradient of the nodes."""
        return context.transpose @ gradient.contiguous(), None


class Layer(nn.Module):
    """The same as `gnn.network.Layer`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)
        self.directions = nn.ModuleList(nn.Linear(channels, channels // 2, bias=False) for _ in range(2))

    def forward(self, nodes: Tensor, means: list[Mean]) -> Tensor:
        """`means` has the averaging matrix of each direction."""
        nodes = self.norm(nodes).relu_()
        pairs = zip(self.directions, means, strict=True)
        return torch.cat([Average.apply(linear(nodes), mean) for linear, mean in pairs], -1)


class Modules(nn.Module):
    """A stack of `gnn.network.Residual`."""

    def __init__(self, modules: int, channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(channels) for _ in range(2 * modules))

    def forward(self, nodes: Tensor, batch: Any) -> list[Tensor]:
        """The features of the action nodes after each module."""
        means, kept = means_of(batch), []
        for first, second in zip(self.layers[::2], self.layers[1::2], strict=True):
            nodes = nodes + second(first(nodes, means), means)
            kept.append(nodes.index_select(0, batch.action_index))
        return kept


class Network(nn.Module):
    """The same as `gnn.network.Network`."""

    def __init__(self, labels: int, modules: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.embedding, self.stack = nn.Embedding(labels, channels), Modules(modules, channels)
        self.head = _head(modules * channels, hidden)

    def forward(self, batch: Any) -> Tensor:
        """The batch's loss."""
        kept = self.stack(self.embedding(batch.x), batch)
        policy = softmax(self.head(torch.cat(kept, -1))[:, 0], batch.batch[batch.action_index])
        return nn.functional.kl_div(policy.log(), batch.target, reduction="sum") / batch.num_graphs


class PremiseNetwork(nn.Module):
    """The same as `gnn.selection.network.PremiseNetwork`."""

    def __init__(self, inputs: int, modules: int, channels: int, scale: float) -> None:
        super().__init__()
        self.own, self.embedding = nn.Linear(inputs, 2 * channels), nn.Linear(2 * channels, channels)
        self.stack, self.head = Modules(modules, channels), _head((2 + modules) * channels, 2 * channels)
        self.scale = scale

    def forward(self, batch: Any) -> Tensor:
        """The sum of the losses of the premises that were used."""
        own, places, used = self.own(batch.x).relu_(), batch.action_index, batch.target.bool()
        seen = [own.index_select(0, places), *self.stack(self.embedding(own), batch)]
        scores = self.scale * batch.x[places, 0] + self.head(torch.cat(seen, -1))[:, 0]
        owners = batch.batch[places]
        rivals = scores.new_zeros(batch.num_graphs).index_add(0, owners, scores.exp() * ~used).log()
        return nn.functional.softplus(rivals[owners[used]] - scores[used]).sum()


def train(job: dict[str, Any]) -> Result:
    """An epoch of the lemma network at the paper's sizes, batching included."""
    network = Network(job["labels"], job["modules"], job["channels"], job["hidden"])
    descent = {"momentum": job["momentum"], "weight_decay": job["l2"], "nesterov": True, "foreach": True}
    optimiser = torch.optim.SGD(network.parameters(), job["min_learning_rate"], **descent)

    def update(batch: Any) -> Tensor:
        (loss := network(batch)).backward()
        return loss

    graphs = [_as_data(torch.tensor(one["labels"]), one) for one in job["graphs"]]
    return _epochs(job, graphs, network, optimiser, update)


def train_premises(job: dict[str, Any]) -> Result:
    """An epoch of the premise network at its default sizes, batching included."""
    network = PremiseNetwork(job["inputs"], job["modules"], job["channels"], job["scale"])
    optimiser = torch.optim.AdamW(network.parameters(), job["rate"], weight_decay=0.1, fused=True)

    def update(batch: Any) -> Tensor:
        (loss := network(batch) / job["batch_size"]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        return loss

    graphs = [
        _as_data(torch.frombuffer(one["nodes"], dtype=torch.float32).view(-1, job["inputs"]), one)
        for one in job["graphs"]
    ]
    return _epochs(job, graphs, network, optimiser, update)


def _head(inputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, 1, bias=False))


def _epochs(
    job: dict[str, Any],
    graphs: list[Data],
    network: nn.Module,
    optimiser: Any,
    update: Callable[[Any], Tensor],
) -> Result:
    def epoch() -> None:
        for batch in DataLoader(graphs, job["batch_size"], shuffle=True):
            optimiser.zero_grad()
            assert update(batch).isfinite()
            optimiser.step()

    count = sum(parameter.numel() for parameter in network.parameters())
    return Result(
        {"epoch": repeat(epoch, job["repeats"])}, torch_geometric.__version__, {"parameters": count}
    )


def _as_data(nodes: Tensor, graph: dict[str, Any]) -> Data:
    edges, _ = add_self_loops(torch.tensor([graph["senders"], graph["receivers"]]), num_nodes=len(nodes))
    return Data(
        x=nodes,
        along_index=sort_edge_index(edges.flip(0)),
        against_index=sort_edge_index(edges),
        action_index=torch.tensor(graph["actions"]),
        target=torch.tensor(graph["target"]),
    )
