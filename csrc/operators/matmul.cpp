#include "gemm/matmul.h"

#include <cstring>
#include <optional>

#include "core/prepared.h"
#include "core/scratch.h"
#include "operators/checks.h"

namespace armops {
namespace {

// The right-hand operand: a vector, a matrix or a stack of matrices.
struct Matrices {
  DType type;
  Integers batch;
  Index depth, columns;
  bool is_vector;

  Matrices(DType type, Integers sizes) : type(type), is_vector(sizes.size() == 1) {
    check_served_type("b", type);
    require(!sizes.empty(), "b has no dimensions; it must have at least 1");
    for (const Index size : sizes) require(size >= 0, "b has shape ", sizes, "; no size may be negative");
    checked_product("b", sizes);
    batch = sizes.first(is_vector ? 0 : sizes.size() - 2);
    depth = sizes[batch.size()];
    columns = is_vector ? 1 : sizes.back();
  }

  Matrix first(const Tensor& b) const {
    return {b.data, type, b.strides[batch.size()], is_vector ? 1 : b.strides.back()};
  }
  PanelLayout layout() const { return PanelLayout::of(checked_product("b", batch), columns, depth, type); }
  PreparedHeader header() const {
    const PanelLayout panels = layout();
    return {.form = kMatrixForm,
            .type = type,
            .shape = {panels.groups, columns, depth, 1, 1},
            .bytes = kHeaderBytes + panels.bytes()};
  }

  void pack(const Tensor& b, std::byte* panels, const Context& context, Launch launch) const {
    Walk matrices;
    for (size_t i = 0; i < batch.size(); ++i) matrices.add(batch[i], b.strides[i]);
    const PanelLayout all = layout();
    const Team team{useful_threads(context.threads, double(all.bytes()) / 4), launch, nullptr, 0};
    team.run(all.panels(), [&](Index panel, std::byte*) {
      Matrix matrix = first(b);
      matrix.data += matrices.offset(panel / all.group_panels()) * size_of(type);
      pack_panel(context.kernels, {matrix, depth}, all, panel, panels);
    });
  }
};

// The stride of a tensor that is broadcast, for the dimension that is `from_end` before its last.
Index broadcast_stride(Integers sizes, Integers strides, Index from_end) {
  const Index i = Index(sizes.size()) - 1 - from_end;
  return i >= 0 && sizes[i] != 1 ? strides[i] : 0;
}

// Either `b` or `prepared` is defined.
struct Request {
  Tensor a, b, prepared, c, residual, column_scales;
  double alpha = 1, beta = 1;
  ActivationCode activation;
};

class MatmulCall final : public Call {
 public:
  MatmulCall(const Request& request, const Matrices& b, const Context& context)
      : request_(request), b_(b), context_(context) {
    matmul_.activation = request.activation.checked();
    matmul_.alpha = float(request.alpha);
    matmul_.beta = float(request.beta);
    const Index batch_rank = shape_output();
    check_types();
    check_addends();
    if (request.prepared.defined) {
      const Tensor& prepared = request.prepared;
      check_prepared_tensor(prepared);
      if (prepared.data || request.a.data) check_header(read_header(prepared.data, prepared.sizes[0]), b.header());
    }
    if (is_empty()) return;
    describe_operands(batch_rank);
    plan_.emplace(context.kernels, matmul_, context.threads);
  }

  Summary summary() const override {
    if (!plan_) return {"gemm empty", context_.kernels.name};
    return {plan_->algorithm(), plan_->isa(), 0, b_.header().bytes, plan_->scratch_bytes(), false, plan_->split()};
  }

  void run(std::byte* output, Launch launch) const override {
    if (matmul_.packed && request_.b.defined) {
      matmul_.b.data = reserve_outer_scratch(matmul_.layout.bytes());
      b_.pack(request_.b, matmul_.b.data, context_, launch);
    }
    plan_->run(output, launch);
  }

 private:
  Integers a_batch() const { return request_.a.sizes.first(greater(0, request_.a.rank() - 2)); }

  // Returns the number of batch dimensions.
  Index shape_output() {
    const Tensor& a = request_.a;
    require(a.rank() > 0, "a has no dimensions; it must have at least 1");
    checked_product("a", a.sizes);
    require(a.sizes.back() == b_.depth, "a has shape ", a.sizes, "; its last size must be ", b_.depth,
            ", the number of rows of b");
    const Index batch_rank = greater(a_batch().size(), b_.batch.size());
    for (Index from_end = batch_rank - 1; from_end >= 0; --from_end) {
      const auto size_in = [&](Integers batch) {
        return from_end < Index(batch.size()) ? batch.rbegin()[from_end] : 1;
      };
      const Index in_a = size_in(a_batch()), in_b = size_in(b_.batch);
      require(in_a == in_b || in_a == 1 || in_b == 1, "a has the batch sizes ", a_batch(), " and b has ", b_.batch,
              "; they must broadcast together");
      sizes.push_back(in_a == 1 ? in_b : in_a);
    }
    if (a.rank() > 1) sizes.push_back(a.sizes[a.rank() - 2]);
    if (!b_.is_vector) sizes.push_back(b_.columns);
    checked_product("the output", sizes);
    strides = contiguous_strides(sizes);
    return batch_rank;
  }

  void check_types() {
    const DType a = request_.a.type, b = b_.type;
    check_served_type("a", a);
    type = a;
    if (request_.column_scales.defined) return check_sum_fits(b_.depth, 128 * 128, INT32_MAX);
    require(a == b || (a == DType::kUInt8 && b == DType::kInt8), "b is ", b, "; for this a it must be ", a,
            a == DType::kUInt8 ? " or int8" : "");
    if (is_float(a)) return;
    type = b == DType::kUInt8 ? DType::kUInt32 : DType::kInt32;
    const auto reach = [](DType operand) { return operand == DType::kUInt8 ? 255 : 128; };
    check_sum_fits(b_.depth, reach(a) * reach(b), type == DType::kUInt32 ? UINT32_MAX : INT32_MAX);
    const char* kReason = "; an 8-bit gemm gives raw sums, so it must be ";
    require(request_.alpha == 1, "alpha is ", request_.alpha, kReason, 1);
    require(request_.beta == 1, "beta is ", request_.beta, kReason, 1);
    require(request_.activation.code == 0, "activation is given", kReason, "None");
    require(!request_.c.defined, "c is given", kReason, "None");
    require(!request_.residual.defined, "residual is given", kReason, "None");
  }

  void check_addends() const {
    const Tensor& c = request_.c;
    check_type("c", c, type);
    check_type("residual", request_.residual, type);
    check_shape("residual", request_.residual, sizes);
    bool fits = c.rank() <= sizes.size();
    for (Index i = 0; fits && i < c.rank(); ++i)
      fits = c.sizes[i] == 1 || c.sizes[i] == sizes[sizes.size() - c.rank() + i];
    require(fits, "c has shape ", c.sizes, "; it must broadcast to the output's ", Integers(sizes));
  }

  void describe_operands(Index batch_rank) {
    Matmul& m = matmul_;
    const Tensor& a = request_.a;
    m.columns = b_.columns;
    m.depth = b_.depth;
    m.column_scales = request_.column_scales;
    m.packed = request_.prepared.defined || is_8bit(b_.type);
    if (m.packed) m.layout = b_.layout();
    m.b = request_.b.defined ? b_.first(request_.b) : Matrix{nullptr, b_.type, 0, 0};
    if (request_.prepared.data) m.b.data = request_.prepared.data + kHeaderBytes;

    const Dims b_strides = m.packed ? contiguous_strides(b_.batch) : Dims(request_.b.strides.first(b_.batch.size()));
    const auto b_stride = [&](Index dim) { return broadcast_stride(b_.batch, b_strides, batch_rank - 1 - dim); };
    Index multi_rank = batch_rank;
    while (multi_rank > 0 && b_stride(multi_rank - 1) == 0) --multi_rank;
    const Index row_rank = sizes.size() - !b_.is_vector;
    m.a = {true, a.data, a.type, {}, a.strides.back()};
    for (Index dim = 0; dim < row_rank; ++dim) {
      (dim < multi_rank ? m.multis : m.rows) *= sizes[dim];
      if (dim < multi_rank) m.b_matrices.add(sizes[dim], b_stride(dim));
      m.a.rows.add(sizes[dim], a.rank() == 1 ? 0 : broadcast_stride(a.sizes, a.strides, row_rank - dim));
    }
    const auto like_output = [&](const Tensor& tensor) {
      RowOperand operand{
          true, tensor.data, tensor.type, {}, b_.is_vector ? 1 : broadcast_stride(tensor.sizes, tensor.strides, 0)};
      for (Index dim = 0; dim < row_rank; ++dim) {
        operand.rows.add(sizes[dim], broadcast_stride(tensor.sizes, tensor.strides, sizes.size() - 1 - dim));
      }
      return operand;
    };
    // As in torch, a beta of zero ignores c, NaN and all.
    if (request_.c.defined && request_.beta != 0) m.c = like_output(request_.c);
    if (request_.residual.defined) m.residual = like_output(request_.residual);
  }

  const Request& request_;
  const Matrices& b_;
  const Context& context_;
  mutable Matmul matmul_;  // An 8-bit b gets its place when it is packed.
  std::optional<MatmulPlan> plan_;
};

class PrepareCall final : public Call {
 public:
  PrepareCall(const Tensor& b, const Context& context) : b_(b), context_(context), matrices_(b.type, b.sizes) {
    type = DType::kUInt8;
    sizes = {matrices_.header().bytes};
    strides = {1};
  }

  Summary summary() const override { return {"gemm packed", context_.kernels.name, 0, sizes[0]}; }

  void run(std::byte* output, Launch launch) const override {
    const PreparedHeader header = matrices_.header();
    std::memcpy(output, &header, kHeaderBytes);
    matrices_.pack(b_, output + kHeaderBytes, context_, launch);
  }

 private:
  const Tensor& b_;
  const Context& context_;
  Matrices matrices_;
};

void read_epilogue(Arguments& arguments, Request& request) {
  request.alpha = arguments.real();
  request.beta = arguments.real();
  request.activation = ActivationCode::read(arguments);
}

}  // namespace

void operators::gemm(Arguments& arguments, const Context& context, CallUser& user) {
  Request request{};
  request.a = arguments.tensor();
  request.b = arguments.tensor();
  request.c = arguments.optional_tensor();
  read_epilogue(arguments, request);
  check_served_type("a", request.a.type);
  user.use(MatmulCall(request, {request.b.type, request.b.sizes}, context));
}

void operators::prepare_gemm(Arguments& arguments, const Context& context, CallUser& user) {
  user.use(PrepareCall(arguments.tensor(), context));
}

void operators::gemm_prepared(Arguments& arguments, const Context& context, CallUser& user) {
  Request request{};
  request.a = arguments.tensor();
  request.prepared = arguments.tensor();
  const Integers operand = arguments.integers();
  request.c = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  read_epilogue(arguments, request);
  require(operand.size() >= 2 && operand[0] == int32_t(operand[0]), "operand is ", operand,
          "; it must be b's type code, then its shape");
  user.use(MatmulCall(request, {DType(operand[0]), operand.subspan(1)}, context));
}

void operators::linear_dynamic(Arguments& arguments, const Context& context, CallUser& user) {
  Request request{};
  const Tensor& input = request.a = arguments.tensor();
  request.prepared = arguments.tensor();
  const Tensor& scales = request.column_scales = arguments.tensor();
  request.c = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  request.activation = ActivationCode::read(arguments);
  check_type("input", input, DType::kFloat32);
  check_type("weight_scales", scales, DType::kFloat32);
  require(input.rank() > 0, "input has no dimensions; it must have at least 1");
  require(scales.rank() == 1, "weight_scales has shape ", scales.sizes, "; it must have one value for each output");
  check_type("bias", request.c, DType::kFloat32);
  check_shape("bias", request.c, scales.sizes);
  const Dims shape{input.sizes.back(), scales.sizes[0]};
  user.use(MatmulCall(request, {DType::kInt8, shape}, context));
}

}  // namespace armops
