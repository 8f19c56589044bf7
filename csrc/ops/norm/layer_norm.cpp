#include <algorithm>

#include "ops/copy/copy.h"
#include "ops/copy/staged.h"
#include "ops/copy/widened.h"
#include "ops/list.h"
#include "ops/norm/kernels.h"
#include "ops/norm/request.h"
#include "ops/rows.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  Index dims;
  bool centres;
  Tensor addend;
  NormTail tail;
  Index dtype;
};

class LayerNormOp final : public Op {
 public:
  LayerNormOp(const Request& r, const Context& context)
      : kernels_(context.kernels), eps_(float(r.tail.eps)), centres_(r.centres) {
    check_range("dims", r.dims, 1, r.input.rank());
    const Index first = r.input.rank() - r.dims;
    epilogue_ = r.tail.checked(r.input, r.input.sizes.subspan(first));
    check_float("addend", r.addend);
    check_shape("addend", r.addend, r.input.sizes);
    type = float_output_type(r.dtype, r.input.type, context);
    types_ = {r.input.type, r.addend.type, type, r.tail.residual.type};
    storage_ = {.reads = bit_of(r.input.slot) | bit_of(r.addend.slot) | bit_of(r.tail.residual.slot), .writes = true};
    sizes = r.input.sizes;
    const Dims dense = contiguous_strides(sizes);
    const Integers wanted = context.wanted_strides;
    strides = !wanted.empty() && is_dense_from(first, sizes, wanted) ? Dims(wanted) : dense;
    if (is_empty()) return;

    columns_ = element_count(r.input.sizes.subspan(first));
    cycles_ = double(element_count(sizes)) * tuning::kNormCycles / double(kernels_.single->gemm.lanes);
    needs.threads = context.useful_threads(cycles_);
    // Returns the strides that it is read with.
    const auto stage = [&](StagedInput& staged, const Tensor& tensor, Index from, DType as) {
      if (!tensor.defined) return dense;
      const bool copies = as != tensor.type || !is_dense_from(from, tensor.sizes, tensor.strides);
      const Dims read = copies ? contiguous_strides(tensor.sizes) : Dims(tensor.strides);
      staged = StagedInput(context, tensor, copies, as, read, needs);
      return read;
    };
    stage(weight_, r.tail.weight, 0, DType::kFloat32);
    stage(bias_, r.tail.bias, 0, DType::kFloat32);
    const Dims input = stage(input_, r.input, first, types_[kInput]),
               addend = stage(addend_, r.addend, first, types_[kAddend]),
               residual = stage(residual_, r.tail.residual, first, types_[kResidual]);
    for (Index dim = 0; dim < first; ++dim)
      rows_.add(sizes[dim], {input[dim], addend[dim], strides[dim], residual[dim]});
    split_ = split_rows(rows_.rows(), needs.threads);
    const bool converts = std::any_of(types_.begin(), types_.end(), is_16bit_float);
    finishes_ = r.tail.residual.defined || epilogue_.activation.kind != ActivationKind::kIdentity;
    block_ = rows_.rows();
    if (finishes_ || converts) block_ = lesser(block_, round_up(ceil_div(tuning::kRowBlockValues, columns_), 4));
    if (converts) needs.thread_bytes = kWidened * block_ * columns_ * sizeof(float);
    locality_ = pointwise_locality(sizes, input);
    if (locality_ && locality_->dim >= first) locality_.reset();
    if (first == 0) locality_.reset();
  }

  Summary summary() const override {
    return {.algorithm = "rows", .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }
  Storage storage() const override { return storage_; }
  std::optional<Locality> locality() const override { return locality_; }

  void run(const Operands& operands, const Team& team) const override {
    const NormKernels& kernels = kernels_for<NormKernels>(kernels_.vectors);
    std::byte *input = input_.fetch(operands, team), *addend = addend_.fetch(operands, team),
              *residual = residual_.fetch(operands, team);
    const float *weight = floats_at(weight_.fetch(operands, team), 0),
                *bias = floats_at(bias_.fetch(operands, team), 0);
    const Movement& movement = *kernels_.movement;
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      rows_.for_each_run(split_.rows_of(task), block_, [&](Range rows, const auto& at) {
        const auto part = [&](int tensor, std::byte* data) {
          return data ? offset({data, types_[tensor], rows_.stride(tensor), 1}, 0, at[tensor])
                      : Matrix{nullptr, DType::kFloat32, 0, 0};
        };
        const auto buffer = [&](int tensor) { return floats_at(scratch, tensor * block_ * columns_); };
        const Matrix x = as_float32(movement, part(kInput, input), length(rows), columns_, buffer(kInput));
        const Matrix y = as_float32(movement, part(kAddend, addend), length(rows), columns_, buffer(kAddend));
        const Matrix output = part(kOutput, operands.output), to = float32_place(output, columns_, buffer(kOutput));
        kernels.layer_norm({floats_at(x.data, 0), floats_at(y.data, 0), floats_at(to.data, 0), x.row_stride,
                            y.row_stride, to.row_stride, length(rows), columns_, weight, bias, eps_, centres_});
        if (const Matrix added = part(kResidual, residual); finishes_)
          epilogue_.apply(kernels_, {to.data, to.type, to.row_stride, length(rows), columns_, 0, added.data,
                                     added.row_stride, added.type});
        round_rows(kernels_, to, output, length(rows), columns_);
      });
    });
  }

 private:
  enum { kInput, kAddend, kOutput, kWidened, kResidual = kWidened, kTensors };

  const Kernels& kernels_;
  float eps_;
  bool centres_;
  Epilogue epilogue_;
  StagedInput input_, addend_, residual_, weight_, bias_;
  RowWalk<kTensors> rows_;
  std::array<DType, kTensors> types_;
  Storage storage_;
  bool finishes_ = false;
  Index columns_ = 0, block_ = 0;
  Split split_ = {};
  double cycles_ = 0;
  std::optional<Locality> locality_;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  const Request request{a.tensor(), a.integer(), a.flag(), a.optional_tensor(), NormTail::read(a), a.integer()};
  return std::make_unique<LayerNormOp>(request, context);
}

}  // namespace

// activation(norm(input + addend) + residual), or with `residual_last`, activation(norm(...)) + residual. The norm is
// over the last `dims` dimensions. Without `centres` it is an RMS norm. The tensors may have any float types.
const Operator operators::layer_norm{
    "_layer_norm(Tensor input, int dims, bool centres=True, Tensor? addend=None, " ARMOPS_NORM_ARGUMENTS
    ", " ARMOPS_OUTPUT_TYPE ") -> Tensor",
    make};

}  // namespace armops
