"""What is modelled, on which cores, and beside whom."""

from collections.abc import Sequence

from torch_armops._cli.workloads import WORKLOADS, Convolution

from .. import streams
from ..families import HEADLINE, YOLOS
from . import blocks

N1, V1 = "neoverse-n1", "neoverse-v1"
PI5 = "pi5"  # Four threads on that board, where the other two are one thread on a core.
KINDS = ("winograd", "depthwise", "gemm")
WHOLE_MODELS = ("families", "families-16", "streams", "models", "int8", "int8-families", "four-threads")

FAMILIES = (
    *("resnet18", "mobilenetv2", "mobilenetv3-small", "mobilenetv3-large", "efficientnet-b0", "shufflenet"),
    *("squeezenet", "regnet-y", "detector", "unet-transposed", "generator", "upscaler", "vit-tiny"),
)
CNNS = tuple(name for name in FAMILIES if name != "vit-tiny")
INT8_FAMILIES = ("detector", "efficientnet-b0", "mobilenetv3-large", "mobilenetv2", "resnet18")
# A prepared linear layer of few rows is called by itself, or as a frozen module that scales each row.
FEW_ROWS = {f"{form}-{rows}": (form, rows) for form in ("gemm", "frozen") for rows in (1, 2, 4, 8, 16)}
FEW_ROWS_FEATURES = 768
INT8_KERNELS = {"neon": (N1, V1), "neon_dotprod": (N1, V1), "neon_i8mm": (V1,)}  # Each later one has the earlier too.
_V1_CNNS = ("resnet18", "mobilenetv2", "detector")
# ncnn is the fastest general runtime for CNNs, and ONNX Runtime for attention.
_FAMILY_PEERS: dict[str, dict[str, Sequence[str]]] = {
    "ncnn-float32": {N1: FAMILIES},
    "ncnn-float16": {N1: [*CNNS, HEADLINE], V1: _V1_CNNS},
    "ncnn-bfloat16": {V1: _V1_CNNS},
    "onnxruntime-float32": {N1: ["mobilenetv2", "vit-tiny"]},
    "onnxruntime-bfloat16": {V1: ["vit-tiny"]},
}

# These two look for conflicts in the L1 cache, which the cycle model cannot see.
_LAYERS = [layer for name, layer in WORKLOADS.items() if name not in ("depthwise-512", "depthwise-1024")]
_CONVOLUTIONS = [layer for layer in _LAYERS if isinstance(layer, Convolution) and layer.kind in KINDS]
CASES: dict[str, Sequence[str]] = {
    **{kind: [layer.name for layer in _LAYERS if layer.kind == kind] for kind in KINDS},
    "float16": [layer.name for layer in _CONVOLUTIONS],
    "bfloat16-mode": ["resnet-56", "resnet-14", "pointwise-56", "pointwise-7"],
    "int8-gemm": ["bert-ffn", "pointwise-7"],
    "int8-depthwise": [layer.name for layer in _CONVOLUTIONS if layer.kind == "depthwise" and layer.kernel <= 5],
    "int8-rows": list(FEW_ROWS),
    "blocks": list(blocks.ROWS),
    "gemm-16": ["bert-ffn"],
    "families": FAMILIES,
    "families-16": [*FAMILIES, HEADLINE],
    "four-threads": [*CNNS, *YOLOS],
    "streams": list(streams.MODELS),
    "int8-families": INT8_FAMILIES,
    "models": ["resnet18", "mobilenetv2", "resnet50"],
    "int8": ["resnet50", "mobilenetv2"],
}
_LARGE_MACS = 200_000_000


def family_peers(name: str) -> dict[str, tuple[str, ...]]:
    """The family's peers, each with the cores that it is modelled on."""
    cores = {peer: tuple(core for core in cases if name in cases[core]) for peer, cases in _FAMILY_PEERS.items()}
    return {peer: each for peer, each in cores.items() if each}


def default_cores(suite: str, case: str) -> Sequence[str]:
    if suite == "four-threads":
        return [PI5]
    if suite in ("families", "families-16"):
        return sorted({core for cores in family_peers(case).values() for core in cores})
    return [N1] if suite in ("int8-depthwise", "streams", "models", "int8", "int8-families") else [N1, V1]


def is_slow(suite: str, case: str) -> bool:
    """Large float layers take so long to emulate that they run only when named."""
    return suite in (*KINDS, "float16") and WORKLOADS[case].macs >= _LARGE_MACS
