"""The products of one decoder layer with weights in blocks, for a prompt and for one token."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..results import Results
from ..scorecard import Scorecard

ROWS = {"prompt": 512, "token": 1}
PRECISIONS = ("int8", "int4")
WIDTH, KEYS, HIDDEN = 576, 192, 1536  # SmolLM2-135M's. A wider layer spends less of its time quantising inputs.
WEIGHTS = 2 * WIDTH * WIDTH + 2 * WIDTH * KEYS + 3 * WIDTH * HIDDEN

_SDOT_MACS = 32  # In a cycle, on Neoverse N1.
_PEAK_GOAL, _BANDWIDTH_GOAL = 70, 11.5
_TWO_CORES_GHZ = 2 * 2.4


class Products(nn.Module):
    """Attention is left out. One small step reads the keys and values in its place."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output, self.gate, self.up = (
            nn.Linear(WIDTH, outputs, bias=False) for outputs in (WIDTH, KEYS, KEYS, WIDTH, HIDDEN, HIDDEN)
        )
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query(x), self.key(x), self.value(x)
        x = x + self.output(query)
        result: Tensor = (x + self.down(F.silu(self.gate(x)) * self.up(x)))[:, :KEYS] + key * value
        return result


def load(case: str) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    return Products(), torch.randn(ROWS[case], WIDTH)


def _packed_bytes(precision: str) -> float:
    """Keys and values keep 8 bits. Each block of 32 has a byte for its scale."""
    narrow = 2 * WIDTH * KEYS
    return narrow + (WEIGHTS - narrow) * (1 if precision == "int8" else 0.5) + WEIGHTS / 32


def scorecard(run: Results, core: str, name: str, has_targets: bool) -> Scorecard:
    title = f"A decoder layer's products with weights in blocks, in modelled core cycles: {name}"
    card = Scorecard(title, ["Call", "Precision", "Cycles", "MACs a cycle", "Weights' bytes a cycle"])
    shares, bandwidths = {}, {}
    for case, figures in run.cases("blocks", core).items():
        for precision, each in figures.items():
            macs, read = ROWS[case] * WEIGHTS / each["cycles"], _packed_bytes(precision) / each["cycles"]
            card.rows.append([case, precision, f"{each['cycles']:,.0f}", f"{macs:.1f}", f"{read:.2f}"])
            if case == "prompt":
                shares[precision] = 100 * macs / _SDOT_MACS
            else:
                bandwidths[precision] = read * _TWO_CORES_GHZ
    if has_targets:
        card.target_worst("A prompt, of SDOT's peak", shares, _PEAK_GOAL, unit="%")
        card.target_worst("What two cores at 2.4 GHz could read for a token", bandwidths, _BANDWIDTH_GOAL, unit=" GB/s")
    return card
