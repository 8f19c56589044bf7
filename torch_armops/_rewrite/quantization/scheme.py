"""What may be 8-bit, besides plain layers, sums and pools."""

from torch.fx import Graph, Node

from ..lowering.views import lower_splits
from ..passes.layers import Fused
from .gates import gate_of
from .tables import has_table


class Scheme:
    """A module's calibration covers only what its own release made 8-bit, so _compat/ narrows this for older ones."""

    rounds_once = True  # Otherwise layers requantise as the public operators do.
    shares_outputs = True  # Whether the users of a sum, a mean or a gate share one scale.

    def expose_sites(self, graph: Graph) -> None:
        """Comes before sites are chosen. The parts of a split become slices, which 8-bit values can pass through."""
        lower_splits(graph)

    def was_calibrated(self, layer: Node) -> bool:
        return True

    def takes_table(self, layer: Node) -> bool:
        return has_table(Fused.of(layer).activation) and Fused.of(layer).residual is None

    def gated_image(self, node: Node) -> Node | None:
        gated = gate_of(node)
        return gated.image if gated else None
