// The input is seen as [outer][reduced][inner]. Each pass reduces short chunks of the middle, until one is left. That
// tree keeps long sums accurate, gives threads work at batch 1, and is the same at every thread count.
#include <algorithm>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/block.h"
#include "ops/copy/staged.h"
#include "ops/copy/widened.h"
#include "ops/list.h"
#include "ops/reduce/kernels.h"

namespace armops {
namespace {

// No lane adds more than this many values in a row.
constexpr Index kChunkRows = 64, kChunkColumns = 16 * kChunkRows;
// What one call of a kernel takes of the kept values.
constexpr Index kInnerBlock = 256, kOuterBlock = 16;
static_assert(kChunkRows * kInnerBlock == kChunkColumns * kOuterBlock, "both are widened into one buffer");

// Fewer values than these would leave vectors part empty: along the reduced dimensions, and inside them.
constexpr Index kShortCount = 16, kNarrowInner = 8;
// The outer rows that are transposed together.
constexpr Index kTransposedRows = 256;
// This many narrow rows are taken as one.
constexpr Index kFoldedRows = 16;
// So few inner values are one vector on any CPU. The kernel then joins their rows in fours, so a chunk may be longer.
constexpr Index kFewInner = 4, kJoinedRows = 4;

// How a pass fills its vectors.
enum class Path {
  kDown,        // With inner values.
  kAcross,      // With reduced values, if there are no inner ones.
  kFolded,      // With both, if the inner ones are few.
  kTransposed,  // With outer values, if both are few.
};

struct Request {
  Tensor input;
  Integers dims;
  bool keepdim;
  Index reduction;
};

struct Layout {
  Walk outer;
  Index outers = 1, count = 1, stride = 1, inner = 1;
  Index parts = 1;  // That many outer rows in turn belong to one output, which a later pass joins them into.
};

// Nothing, unless the reduced dimensions are evenly spaced, and either they or the last kept ones are adjacent.
std::optional<Layout> layout_of(Integers sizes, Integers strides, Integers kept, Integers reduced) {
  Layout layout;
  Walk middle;
  for (const Index dim : reduced) middle.add(sizes[dim], strides[dim]), layout.count *= sizes[dim];
  if (!middle.is_linear()) return {};
  if (layout.count > 1) layout.stride = middle.inner_stride();
  if (layout.stride != 1 || layout.count <= 1) {
    for (; !kept.empty() && (sizes[kept.back()] == 1 || strides[kept.back()] == layout.inner);
         kept = kept.first(kept.size() - 1)) {
      layout.inner *= sizes[kept.back()];
    }
    if (layout.inner == 1 && layout.stride != 1) return {};
  }
  for (const Index dim : kept) layout.outer.add(sizes[dim], strides[dim]), layout.outers *= sizes[dim];
  return layout;
}

// For reduced dimensions that are not evenly spaced, if their innermost is long and adjacent.
std::optional<Layout> layout_in_parts(Integers sizes, Integers strides, Integers kept, Integers reduced) {
  Layout layout;
  for (; !reduced.empty() && (sizes[reduced.back()] == 1 || strides[reduced.back()] == layout.count);
       reduced = reduced.first(reduced.size() - 1)) {
    layout.count *= sizes[reduced.back()];
  }
  if (layout.count < 2 * kShortCount) return {};
  for (const Index dim : kept) layout.outer.add(sizes[dim], strides[dim]), layout.outers *= sizes[dim];
  for (const Index dim : reduced) layout.outer.add(sizes[dim], strides[dim]), layout.parts *= sizes[dim];
  layout.outers *= layout.parts;
  return layout;
}

Path path_for(const Layout& layout) {
  const bool is_narrow = layout.inner < kNarrowInner;
  if (is_narrow && layout.count > 0 && layout.count < kShortCount && layout.outers >= kOuterBlock)
    return Path::kTransposed;
  if (layout.inner == 1) return Path::kAcross;
  return is_narrow && layout.stride == layout.inner && layout.count >= 2 * kFoldedRows ? Path::kFolded : Path::kDown;
}

class ReduceOp final : public Op {
 public:
  ReduceOp(const Request& r, const Context& context)
      : all_kernels_(context.kernels),
        input_type_(r.input.type),
        kernels_(kernels_for<ReduceKernels>(context.kernels.vectors)),
        isa_(context.kernels.single->gemm.isa),
        reduction_(Reduction(r.reduction)) {
    const Tensor& input = r.input;
    type = context.output_type.value_or(input.type);
    require(is_float(type), "input is ", type, "; it must be float32, float16 or bfloat16");
    checked_product("input", input.sizes);
    check_range("reduction", r.reduction, 0, Index(Reduction::kCount) - 1);
    const auto is_reduced = [&](Index dim) { return std::count(r.dims.begin(), r.dims.end(), dim) > 0; };
    Dims kept, reduced;
    for (const Index dim : memory_order(input.sizes, input.strides)) (is_reduced(dim) ? reduced : kept).push_back(dim);
    require(reduced.size() > 0 && reduced.size() == Index(r.dims.size()), "dims is ", r.dims,
            "; it must have different numbers from 0 to ", input.rank() - 1);
    shape_output(input, is_reduced, r.keepdim);
    if (is_empty()) return;

    std::optional<Layout> layout = layout_of(input.sizes, input.strides, kept, reduced);
    if (!layout && element_count(input.sizes) > 0) layout = layout_in_parts(input.sizes, input.strides, kept, reduced);
    const bool copies = !layout && element_count(input.sizes) > 0;
    const Dims staged = staged_strides(input, kept, reduced);
    if (!layout) layout = layout_of(input.sizes, staged, kept, reduced);
    require(layout->count > 0 || reduction_ <= Reduction::kMean, "input has shape ", input.sizes,
            "; a maximum or minimum must have at least one value");
    // The program has float32 here, and the stretch has rounded it for half-precision arithmetic.
    if (context.output_type && input_type_ == DType::kFloat16 && reduction_ <= Reduction::kMean)
      half_sums_ = half_kernels_for<HalfSums>(context.kernels);
    divisor_ = reduction_ == Reduction::kMean ? float(layout->count * layout->parts) : 1;
    constexpr double kValuesPerCycle = 4;
    cycles_ = double(element_count(input.sizes)) / kValuesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    add_passes(*layout, context);
    input_ = StagedInput(context, input, copies, input_type_, staged, needs);
    if (input_type_ != DType::kFloat32) needs.thread_bytes = kChunkRows * kInnerBlock * sizeof(float);
    output_ = StagedOutput(context, *this, type != DType::kFloat32, DType::kFloat32, strides);
  }

  Summary summary() const override {
    const Index tasks = passes_.empty() ? 0 : passes_[0].tasks;
    return {.algorithm = "reduce", .isa = isa_, .split = {tasks, 1, tasks, 1}, .cycles = cycles_};
  }

  Storage storage() const override { return {.reads = kEverySlot, .writes = true}; }

  void run(const Operands& operands, const Team& team) const override {
    Matrix from{input_.fetch(operands, team), input_type_, 0, 1};
    for (const Pass& pass : passes_) {
      const bool is_last = &pass == &passes_.back();
      float* to = buffer_at<float>(is_last ? output_.place(operands) : operands.shared + pass.offset, 0);
      team.run(pass.tasks, [&](Index task, std::byte* scratch) {
        const Range units = share(pass.units, pass.tasks, task);
        for (Index unit = units.begin; unit < units.end; ++unit)
          run_unit(pass, unit, from, to, is_last ? divisor_ : 1, scratch);
      });
      from = {reinterpret_cast<std::byte*>(to), DType::kFloat32, 0, 1};
    }
    output_.deliver(operands, team);
  }

 private:
  // It writes a dense [outer][chunks][inner].
  struct Pass : Layout {
    Path path;
    Index chunk, chunks;
    Index outer_block, chunk_block, inner_block;  // What one unit takes.
    Index units, tasks, offset;
  };

  // Dense, in the input's order.
  void shape_output(const Tensor& input, auto is_reduced, bool keepdim) {
    Dims ones(input.sizes);
    for (Index dim = 0; dim < input.rank(); ++dim) ones[dim] = is_reduced(dim) ? 1 : ones[dim];
    const Dims dense = strides_in_order(ones, memory_order(input.sizes, input.strides));
    for (Index dim = 0; dim < input.rank(); ++dim) {
      if (keepdim || !is_reduced(dim)) sizes.push_back(ones[dim]), strides.push_back(dense[dim]);
    }
  }

  // Brings the reduced dimensions together, and keeps the innermost one where it is.
  static Dims staged_strides(const Tensor& input, const Dims& kept, const Dims& reduced) {
    const Index last = kept.size() - 1;
    const bool stays_inside = last >= 0 && input.strides[kept[last]] == 1;
    Dims order(Integers(kept).first(kept.size() - stays_inside));
    for (const Index dim : reduced) order.push_back(dim);
    if (stays_inside) order.push_back(kept[last]);
    return strides_in_order(input.sizes, order);
  }

  // A unit has about as many values as the buffer that widens them, so that it repays its start.
  static void choose_blocks(Pass& pass) {
    pass.outer_block = pass.chunk_block = 1;
    pass.inner_block = kInnerBlock;
    if (pass.path == Path::kTransposed) {
      pass.outer_block = kTransposedRows;
    } else if (pass.path == Path::kAcross) {
      const Index fitting = kOuterBlock * kChunkColumns / within(pass.count, 1, kChunkColumns);
      (pass.chunks > kOuterBlock ? pass.chunk_block : pass.outer_block) = fitting;
    } else if (pass.path == Path::kDown) {
      pass.inner_block *= kChunkRows / within(pass.count, 1, kChunkRows);
      pass.outer_block = lesser(kOuterBlock, ceil_div(pass.inner_block, pass.inner));
    }
  }

  void add_passes(Layout layout, const Context& context) {
    for (;;) {
      const Path path = path_for(layout);
      const Index chunk = path == Path::kAcross       ? kChunkColumns
                          : path == Path::kFolded     ? kFoldedRows * kChunkRows
                          : layout.inner <= kFewInner ? kJoinedRows * kChunkRows
                                                      : kChunkRows;
      const Index chunks = greater(1, ceil_div(layout.count, chunk)), values = layout.outers * layout.inner;
      Pass pass{layout, path, chunk, chunks, 0, 0, 0, 0, 0, needs.shared_bytes};
      choose_blocks(pass);
      pass.units = ceil_div(layout.outers, pass.outer_block) * ceil_div(chunks, pass.chunk_block) *
                   ceil_div(layout.inner, pass.inner_block);
      if (path == Path::kTransposed)
        needs.thread_bytes =
            greater(needs.thread_bytes, (kShortCount + kNarrowInner) * kTransposedRows * sizeof(float));
      const Index threads = passes_.empty() ? needs.threads : context.useful_threads(double(values * layout.count) / 4);
      pass.tasks = lesser(pass.units, threads == 1 ? 1 : 4 * threads);
      passes_.push_back(pass);
      if (chunks * layout.parts == 1) return;
      needs.shared_bytes += round_up(values * chunks * sizeof(float), kCacheLine);
      layout = {{}, layout.outers / layout.parts, chunks * layout.parts, layout.inner, layout.inner};
      layout.outer.add(layout.outers, layout.count * layout.inner);
    }
  }

  void run_unit(const Pass& pass, Index unit, const Matrix& from, float* to, float divisor, std::byte* scratch) const {
    const Index inner_blocks = ceil_div(pass.inner, pass.inner_block), column = unit % inner_blocks * pass.inner_block;
    const Index chunk_blocks = ceil_div(pass.chunks, pass.chunk_block);
    const Index chunk = unit / inner_blocks % chunk_blocks * pass.chunk_block,
                outer = unit / inner_blocks / chunk_blocks;
    const Index count = lesser(pass.chunk_block * pass.chunk, pass.count - chunk * pass.chunk);
    const Range block{outer * pass.outer_block, lesser(pass.outers, (outer + 1) * pass.outer_block)};
    pass.outer.for_each_run(block, [&](Range rows, Index first) {
      std::byte* data = offset(from, 0, first + chunk * pass.chunk * pass.stride + column).data;
      float* place = to + (rows.begin * pass.chunks + chunk) * pass.inner + column;
      const Matrix by_outer{data, from.type, pass.outer.inner_stride(), pass.stride},
          by_count{data, from.type, pass.stride, 1};
      switch (pass.path) {
        case Path::kDown:
          for (Index i = 0; i < length(rows); ++i) {
            reduce(kernels_.down, offset(by_count, 0, i * by_outer.row_stride), count,
                   lesser(pass.inner_block, pass.inner - column), place + i * pass.chunks * pass.inner, 1, divisor,
                   scratch);
          }
          return;
        case Path::kAcross:
          if (pass.chunk_block > 1) return reduce_chunks(by_outer, count, place, scratch);
          return reduce(kernels_.across, by_outer, length(rows), count, place, pass.chunks, divisor, scratch);
        case Path::kFolded:
          return reduce_folded(by_count, count, place, divisor, scratch);
        case Path::kTransposed:
          return reduce_transposed(by_outer, length(rows), count, pass.inner, place, divisor, scratch);
      }
    });
  }

  void reduce(void (*kernel)(const ReduceArgs&), const Matrix& given, Index rows, Index columns, float* to,
              Index to_stride, float divisor, std::byte* scratch) const {
    const bool reads_any_type = kernel == kernels_.down && reduction_ <= Reduction::kMean;
    const Matrix values = reads_any_type ? given : as_float32(*all_kernels_.movement, given, rows, columns, scratch);
    if (half_sums_ && values.type == DType::kFloat16) kernel = half_sums_->down;
    kernel({values.data, values.type, values.row_stride, rows, columns, to, to_stride, reduction_, divisor});
  }

  // Across some chunks of one row, each to a total of its own.
  void reduce_chunks(const Matrix& row, Index count, float* to, std::byte* scratch) const {
    const Matrix chunks{row.data, row.type, kChunkColumns, 1};
    const Index whole = count / kChunkColumns, rest = count % kChunkColumns;
    if (whole) reduce(kernels_.across, chunks, whole, kChunkColumns, to, 1, 1, scratch);
    if (rest) reduce(kernels_.across, offset(chunks, whole, 0), 1, rest, to + whole, 1, 1, scratch);
  }

  // Down dense rows. Their wide totals, and the rows that are left over, are then reduced in turn.
  void reduce_folded(const Matrix& from, Index count, float* to, float divisor, std::byte* scratch) const {
    const Index inner = from.row_stride, width = kFoldedRows * inner, rest = count % kFoldedRows;
    float totals[2 * kFoldedRows * kNarrowInner];
    const Matrix narrow{reinterpret_cast<std::byte*>(totals), DType::kFloat32, inner, 1};
    reduce(kernels_.down, {from.data, from.type, width, 1}, count / kFoldedRows, width, totals, 1, 1, scratch);
    if (rest) all_kernels_.movement->copy(offset(from, count - rest, 0), offset(narrow, kFoldedRows, 0), rest, inner);
    reduce(kernels_.down, narrow, kFoldedRows + rest, inner, to, 1, divisor, scratch);
  }

  // `from` is the first inner value's rows, by the reduced values.
  void reduce_transposed(Matrix from, Index rows, Index count, Index inner, float* to, float divisor,
                         std::byte* scratch) const {
    const Matrix columns{scratch, DType::kFloat32, 1, kTransposedRows}, totals = offset(columns, 0, count);
    for (Index i = 0; i < inner; ++i, from.data += size_of(from.type)) {
      copy_block(all_kernels_, from, columns, rows, count);
      float* place = inner == 1 ? to : buffer_at<float>(offset(totals, 0, i).data, 0);
      kernels_.down({scratch, DType::kFloat32, kTransposedRows, count, rows, place, 1, reduction_, divisor});
    }
    if (inner > 1)
      copy_block(all_kernels_, totals, {reinterpret_cast<std::byte*>(to), DType::kFloat32, inner, 1}, rows, inner);
  }

  const Kernels& all_kernels_;
  DType input_type_;
  const ReduceKernels& kernels_;
  const HalfSums* half_sums_ = nullptr;
  const char* isa_;
  Reduction reduction_;
  StagedInput input_;
  StagedOutput output_;
  std::vector<Pass> passes_;
  float divisor_ = 1;
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<ReduceOp>(Request{a.tensor(), a.integers(), a.flag(), a.integer()}, context);
}

}  // namespace

// `dims` are not negative, and `reduction` is a Reduction. Sums are in float32.
const Operator operators::reduce{"_reduce(Tensor input, int[] dims, bool keepdim, int reduction) -> Tensor", make};

}  // namespace armops
