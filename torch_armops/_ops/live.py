"""A linear layer whose weight may change between calls, prepared once for each state of the weight.

Eager modules call the function. Compiled graphs reach it through an operator that hides the cache from the tracer.
"""

import torch
from torch import Tensor

from . import kept_plans
from .cache import Forms, forms_of
from .encoding import DTYPE_CODES, matrix_form
from .kept_plans import OPERAND, Call
from .schema import arm, library


def prepared_linear(
    forms: Forms, dtype: torch.dtype, weight: Tensor, input_shape: torch.Size | None, fast_math: bool
) -> Call:
    """Its operands are the input and the bias. Weights take the input's type, for autocast."""
    form = 0 if dtype is torch.float32 else matrix_form(dtype, input_shape, fast_math)
    call: Call | None = forms.calls.get((dtype, form, fast_math))
    if call is None:
        prepared = forms.get((dtype, form), lambda: arm._prepare_gemm(weight.detach().to(dtype).t(), form))
        operand = [DTYPE_CODES.get(dtype, -1), *reversed(weight.shape)]
        options = {"fast_math": True} if fast_math else {}  # The dispatcher is slow to parse a keyword.
        call = Call(arm._gemm_prepared.default, OPERAND, prepared, operand, OPERAND, **options)
        forms.remember((dtype, form, fast_math), call)
    return call


def linear_live(input: Tensor, weight: Tensor, bias: Tensor | None = None, fast_math: bool = False) -> Tensor:
    forms = forms_of(weight)
    call = prepared_linear(forms, input.dtype, weight, input.shape, fast_math)
    return kept_plans.run(call, forms, weight, fast_math, input, bias)


def _linear_live_fake(input: Tensor, weight: Tensor, bias: Tensor | None = None, fast_math: bool = False) -> Tensor:
    output: Tensor = arm.gemm(input, weight.to(input.dtype).t(), bias)
    return output


library.define("_linear_live(Tensor input, Tensor weight, Tensor? bias=None, bool fast_math=False) -> Tensor")
library.impl("_linear_live", linear_live, "CPU")
torch.library.register_fake("arm::_linear_live", _linear_live_fake, lib=library)
