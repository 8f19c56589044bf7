"""The layers that speed is measured on."""

import dataclasses

import torch
from torch import Tensor, nn


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Square, with a bias, and padded to keep its size at stride 1."""

    name: str
    cin: int
    cout: int
    size: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    batch: int = 1
    contiguous: bool = False

    @property
    def kind(self) -> str:
        if self.contiguous:
            return "contiguous"
        return "winograd" if self.groups == 1 else "depthwise"

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel - 1) // 2

    @property
    def output_size(self) -> int:
        return (self.size - 1) // self.stride + 1

    @property
    def macs(self) -> int:
        """The multiply-adds of a direct convolution, whichever algorithm runs."""
        return self.batch * self.output_size**2 * self.cout * self.cin // self.groups * self.kernel**2

    def build(self) -> tuple[nn.Conv2d, Tensor]:
        """torch's layer, and an input, which is channels-last unless `contiguous`."""
        torch.manual_seed(0)
        layer = nn.Conv2d(self.cin, self.cout, self.kernel, self.stride, self.padding, self.dilation, self.groups)
        input = torch.randn(self.batch, self.size, self.size, self.cin).permute(0, 3, 1, 2)
        return layer, input.contiguous() if self.contiguous else input


@dataclasses.dataclass(frozen=True)
class Gemm:
    """[m, k] x [k, n], with the right-hand side prepared once."""

    name: str
    m: int
    n: int
    k: int
    kind = "gemm"

    @property
    def macs(self) -> int:
        return self.m * self.n * self.k

    def build(self) -> tuple[nn.Linear, Tensor]:
        torch.manual_seed(0)
        return nn.Linear(self.k, self.n, bias=False), torch.randn(self.m, self.k)


Workload = Convolution | Gemm
KINDS = ("winograd", "depthwise", "gemm", "contiguous")
# It measures the cost of a call, not of a kernel, so means leave it out.
TINY = Gemm("tiny", 32, 32, 32)

_ALL: list[Workload] = [
    Convolution("resnet-56", 64, 64, 56),
    Convolution("resnet-28", 128, 128, 28),
    Convolution("resnet-14", 256, 256, 14),
    Convolution("resnet-7", 512, 512, 7),
    Convolution("resnet-14-b8", 256, 256, 14, batch=8),
    Convolution("vgg-112", 128, 128, 112),
    Convolution("vgg-56", 256, 256, 56),
    Convolution("vgg-28", 512, 512, 28),
    Convolution("unet-256", 32, 32, 256),
    Convolution("alexnet-5x5", 64, 192, 27, kernel=5),
    Convolution("inception-5x5", 48, 64, 35, kernel=5),
    Convolution("mobilenet-112", 32, 32, 112, groups=32),
    Convolution("mobilenet-112-s2", 96, 96, 112, stride=2, groups=96),
    Convolution("mobilenet-56", 144, 144, 56, groups=144),
    Convolution("mobilenet-14", 384, 384, 14, groups=384),
    Convolution("mobilenet-7", 960, 960, 7, groups=960),
    # Pixels a power of two apart compete for the same few sets of the L1 cache.
    Convolution("depthwise-512", 512, 512, 14, groups=512),
    Convolution("depthwise-1024", 1024, 1024, 14, groups=1024),
    Convolution("efficientnet-5x5", 240, 240, 28, kernel=5, groups=240),
    Convolution("convnext-7x7", 96, 96, 56, kernel=7, groups=96),
    Convolution("deeplab-dilated", 256, 256, 33, dilation=6, groups=256),
    Convolution("multiplier-4", 32, 128, 56, groups=32),
    Gemm("square-1024", 1024, 1024, 1024),
    Gemm("linear-4096", 256, 4096, 4096),
    Gemm("bert-ffn", 128, 3072, 768),
    Gemm("vit-qkv", 197, 2304, 768),
    Gemm("pointwise-56", 3136, 256, 64),
    Gemm("pointwise-thin", 3136, 24, 144),
    Gemm("pointwise-7", 49, 2048, 512),
    Gemm("decode-8", 8, 2048, 2048),
    Gemm("classifier", 1, 1000, 2048),
    TINY,
    Convolution("nchw-resnet-56", 64, 64, 56, contiguous=True),
    Convolution("nchw-resnet-14", 256, 256, 14, contiguous=True),
    Convolution("nchw-pointwise", 64, 256, 56, kernel=1, contiguous=True),
    Convolution("nchw-depthwise", 384, 384, 56, groups=384, contiguous=True),
    Convolution("nchw-depthwise-5x5", 240, 240, 28, kernel=5, groups=240, contiguous=True),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
