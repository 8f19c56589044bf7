// A chain of arithmetic and activations. Each tile goes through every step while it is in L1.
#include <algorithm>
#include <cstring>
#include <utility>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/block.h"
#include "ops/copy/copy.h"
#include "ops/elementwise/kernels.h"
#include "ops/elementwise/tiling.h"
#include "ops/float_types.h"
#include "ops/list.h"

namespace armops {
namespace {

constexpr Index kNumber = -1;  // In place of a tensor's position.
constexpr Index kTileBytes = Tiling::kElements * sizeof(float);

struct Request {
  std::vector<Tensor> tensors;
  Integers steps;
  Reals numbers;
  Index dtype;
};

class ElementwiseOp final : public Op {
 public:
  ElementwiseOp(const Request& r, const Context& context)
      : kernels_(context.kernels), own_(kernels_for<ElementwiseKernels>(kernels_.vectors)) {
    require(!r.tensors.empty(), "tensors is empty; it must have at least one tensor");
    const Tensor& first = r.tensors[0];
    type = float_output_type(r.dtype, is_8bit(first.type) ? DType::kFloat32 : first.type, context);
    require(is_float(type), "tensors[0] is ", type, "; it must be float32, float16, bfloat16 or an 8-bit type");
    broadcast(r.tensors, context.output_type || r.dtype != kTypeOfInput);
    read_steps(r);

    std::vector<Dims> layouts;
    for (const Tensor& tensor : r.tensors) {
      slots_.push_back(tensor.slot);
      types_.push_back(tensor.type);
      layouts.push_back(broadcast_strides(tensor));
    }
    choose_strides(layouts, context);
    if (is_empty()) return;
    find_locality(r.tensors);
    layouts.push_back(strides);
    cycles_ *= double(element_count(sizes));
    needs.threads = context.useful_threads(cycles_);
    choose_tiling(layouts);
    lay_out_scratch();
    tasks_ = lesser(tiling_.count(), needs.threads == 1 ? 1 : 4 * needs.threads);
  }

  Summary summary() const override {
    return {.algorithm = "elementwise",
            .isa = kernels_.single->gemm.isa,
            .split = {tasks_, 1, tasks_, 1},
            .cycles = cycles_};
  }
  Storage storage() const override { return {.reads = kEverySlot, .writes = true}; }
  std::optional<Locality> locality() const override { return locality_; }

  void run(const Operands& operands, const Team& team) const override {
    team.run(tasks_, [&](Index task, std::byte* scratch) {
      std::fill_n(buffer_at<const std::byte*>(scratch, repeated_sources_), slots_.size(), nullptr);
      const Range tiles = share(tiling_.count(), tasks_, task);
      for (Index i = tiles.begin; i < tiles.end; ++i) run_tile(tiling_.tile(i), operands, scratch);
    });
  }

 private:
  struct Step {
    Operation operation;
    Index operand;
    float number;
    Activation activation;  // After any other operation, only a clamp.
  };

  void broadcast(const std::vector<Tensor>& tensors, bool mixes_types) {
    for (const Tensor& tensor : tensors) {
      while (sizes.size() < tensor.rank()) sizes.push_back(1);
    }
    for (const Tensor& tensor : tensors) {
      const bool is_widened = is_8bit(tensor.type) && type == DType::kFloat32;
      check_served_type("one of tensors", tensor.type);
      if (!mixes_types && !is_widened) check_type("one of tensors", tensor, type);
      const Dims before = sizes;
      for (Index dim = 0; dim < tensor.rank(); ++dim) {
        Index& size = sizes[sizes.size() - tensor.rank() + dim];
        if (size == 1) size = tensor.sizes[dim];
        require(tensor.sizes[dim] == 1 || tensor.sizes[dim] == size, "one of tensors has shape ", tensor.sizes,
                "; it must broadcast with ", Integers(before));
      }
    }
    checked_product("the output", sizes);
  }

  void read_steps(const Request& r) {
    require(!r.steps.empty() && r.steps.size() % 2 == 0 && r.numbers.size() == r.steps.size(), "steps has ",
            r.steps.size(), " values and numbers has ", r.numbers.size(), "; each must have 2 for every step");
    constexpr double kCheapCycles = 0.3, kCostlyCycles = 1;  // For each element.
    for (size_t i = 0; i < r.steps.size(); i += 2) {
      check_range("a step's operation", r.steps[i], 0, Index(Operation::kCount) - 1);
      Step step{Operation(r.steps[i]), kNumber, float(r.numbers[i]), {}};
      if (step.operation == Operation::kActivate) {
        step.activation = ActivationCode{r.steps[i + 1], r.numbers[i], r.numbers[i + 1]}.checked();
        if (is_clamp(step.activation) && !steps_.empty() && steps_.back().operation != Operation::kActivate &&
            steps_.back().activation.kind == ActivationKind::kIdentity) {
          steps_.back().activation = step.activation;
          continue;
        }
      } else {
        step.operand = r.steps[i + 1];
        check_range("a step's operand", step.operand, kNumber, Index(r.tensors.size()) - 1);
      }
      cycles_ += is_clamp(step.activation) && step.operation < Operation::kExp ? kCheapCycles : kCostlyCycles;
      steps_.push_back(step);
    }
  }

  Dims broadcast_strides(const Tensor& tensor) const {
    Dims result;
    for (Index dim = tensor.rank() - sizes.size(); dim < tensor.rank(); ++dim)
      result.push_back(dim < 0 || tensor.sizes[dim] == 1 ? 0 : tensor.strides[dim]);
    return result;
  }

  // The order of the operand with the most values. Among equals, channels-last is what the next layer wants.
  void choose_strides(const std::vector<Dims>& layouts, const Context& context) {
    const auto merit = [&](const Dims& layout) {
      Index values = 1;
      for (Index dim = 0; dim < sizes.size(); ++dim) values *= layout[dim] ? sizes[dim] : 1;
      return std::pair(values, sizes.size() >= 4 && layout[1] == 1);
    };
    const Dims* lead = &layouts[0];
    for (const Dims& layout : layouts) lead = merit(layout) > merit(*lead) ? &layout : lead;
    // A dimension that it does not vary along keeps its place.
    const Dims by_stride = memory_order(sizes, *lead);
    Dims order;
    Index adjacent_dim = -1;
    for (Index dim = 0, placed = 0; dim < sizes.size(); ++dim) {
      order.push_back((*lead)[dim] ? by_stride[placed++] : dim);
      if (sizes[order[dim]] > 1) adjacent_dim = order[dim];
    }
    strides = strides_in_order(sizes, order);
    if (adjacent_dim >= 0) strides = context.output_strides(sizes, adjacent_dim, strides);
  }

  // A stretch cuts only the operands of the output's rank into bands.
  void find_locality(const std::vector<Tensor>& tensors) {
    locality_ = pointwise_locality(sizes, strides);
    for (const Tensor& tensor : tensors) {
      const Index missing = sizes.size() - tensor.rank();
      if (locality_ && missing > 0 && locality_->dim >= missing && tensor.sizes[locality_->dim - missing] > 1)
        locality_.reset();
    }
  }

  // One step that copies nothing keeps nothing in L1, so it starts fewer and larger tiles.
  void choose_tiling(const std::vector<Dims>& layouts) {
    const Index lanes = kernels_.single->gemm.lanes;
    tiling_ = Tiling(sizes, layouts, lanes);
    if (steps_.size() > 1 || steps_[0].operation >= Operation::kSine || tiling_.joins_rows()) return;
    const Tiling::Tile tile = tiling_.tile(0);
    for (size_t i = 0; i < layouts.size(); ++i) {
      const bool is_output = i == slots_.size();
      const Matrix m = tiling_.layout_of(i, is_output ? type : types_[i]);
      if (!kernels_can_use(m, tile) && (i == 0 || is_output || !kernels_can_repeat(m))) return;
    }
    constexpr Index kLargeTile = 16 * Tiling::kElements;
    const Index thread_share = round_down(element_count(sizes) / (4 * needs.threads), Tiling::kElements);
    tiling_ = Tiling(sizes, layouts, lanes, within(thread_share, Tiling::kElements, kLargeTile));
  }

  // The first two tiles are for the chain's value and for an operand.
  void lay_out_scratch() {
    Offsets offsets;
    offsets.take(2 * kTileBytes);
    bytes_ = offsets.take(Tiling::kElements);
    repeated_sources_ = offsets.take(slots_.size() * sizeof(std::byte*));
    for (size_t i = 0; i < slots_.size(); ++i)
      repeated_.push_back(tiling_.joins_rows() && tiling_.repeats_row(i) ? offsets.take(kTileBytes) : 0);
    needs.thread_bytes = offsets.total();
  }

  bool kernels_can_use(const Matrix& m, const Tiling::Tile& tile) const {
    return m.type == DType::kFloat32 && m.column_stride == 1 && (!tiling_.joins_rows() || m.row_stride == tile.columns);
  }

  // As an operand, it may also have one value for each of the kernel's rows.
  bool kernels_can_repeat(const Matrix& m) const {
    return m.type == DType::kFloat32 && m.column_stride == 0 && (!tiling_.joins_rows() || m.row_stride == 0);
  }

  // Into dense float32 rows.
  Matrix copied(Matrix from, std::byte* place, Index rows, Index columns, std::byte* scratch) const {
    const Matrix to{place, DType::kFloat32, columns, 1};
    if (!is_8bit(from.type)) {
      copy_block(kernels_, from, to, rows, columns);
      return to;
    }
    if (from.column_stride != 1 || (rows > 1 && from.row_stride != columns)) {
      const Matrix dense{scratch + bytes_, from.type, columns, 1};
      kernels_.movement->copy(std::exchange(from, dense), dense, rows, columns);
    }
    own_.widen_bytes(from.data, from.type, buffer_at<float>(place, 0), rows * columns);
    return to;
  }

  // A tile of one short row over and over. It serves until the row is another.
  Matrix repeated(Index tensor, const Matrix& row, Index columns, std::byte* scratch) const {
    std::byte* place = scratch + repeated_[tensor];
    if (std::exchange(buffer_at<const std::byte*>(scratch, repeated_sources_)[tensor], row.data) != row.data) {
      copied(row, place, 1, columns, scratch);
      const Index total = tiling_.tallest_tile() * columns * sizeof(float);
      for (Index done = columns * sizeof(float); done < total; done *= 2)
        std::memcpy(place + done, place, lesser(done, total - done));
    }
    return {place, DType::kFloat32, columns, 1};
  }

  // Every load and store that converts or rearranges is here.
  void run_tile(const Tiling::Tile& tile, const Operands& operands, std::byte* scratch) const {
    const auto part = [&](Index i) { return tiling_.part_of(i, operands[slots_[i]], types_[i], tile); };
    const auto usable = [&](Index i, const Matrix& m, std::byte* buffer) {
      if (kernels_can_use(m, tile)) return m;
      return repeated_[i] ? repeated(i, m, tile.columns, scratch) : copied(m, buffer, tile.rows, tile.columns, scratch);
    };
    const auto floats = [](const Matrix& m) { return buffer_at<float>(m.data, 0); };
    const Matrix output = tiling_.part_of(slots_.size(), operands.output, type, tile);
    const bool writes_in_place = kernels_can_use(output, tile);
    const Matrix value = writes_in_place ? output : Matrix{scratch, DType::kFloat32, tile.columns, 1};
    const Index rows = tiling_.joins_rows() ? 1 : tile.rows, columns = tile.rows / rows * tile.columns;
    Matrix x = usable(0, part(0), scratch);
    for (const Step& step : steps_) {
      StepArgs args{floats(x), &step.number, floats(value), x.row_stride, 0, value.row_stride, rows, columns, true};
      if (step.operand != kNumber) {
        Matrix y = part(step.operand);
        if (!kernels_can_repeat(y)) y = usable(step.operand, y, scratch + kTileBytes);
        args.y = floats(y), args.y_stride = y.row_stride, args.y_repeats = y.column_stride == 0;
      }
      if (step.operation == Operation::kActivate) {
        own_.activate(args, step.activation);
      } else {
        own_.combine(args, step.operation, clamp_of(step.activation));
      }
      x = value;
    }
    if (!writes_in_place) copy_block(kernels_, value, output, tile.rows, tile.columns);
  }

  const Kernels& kernels_;
  const ElementwiseKernels& own_;
  std::vector<Slot> slots_;
  std::vector<DType> types_;
  std::vector<Step> steps_;
  Tiling tiling_;
  // Offsets in a thread's scratch: of 8-bit values on their way, of the row that each tensor's repeated tile now holds,
  // and of those tiles, or 0 for a tensor without one.
  Index bytes_ = 0, repeated_sources_ = 0;
  std::vector<Index> repeated_;
  std::optional<Locality> locality_;
  Index tasks_ = 0;
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<ElementwiseOp>(Request{a.tensors(), a.integers(), a.reals(), a.integer()}, context);
}

}  // namespace

// Starts from tensors[0], and broadcasts all the tensors together. Each step has two integers and two numbers: an
// Operation, then either an activation's code and parameters, or the position of its operand among the tensors. At
// position -1 the operand is the first number. A float32 chain may read 8-bit tensors, as the numbers that they are.
// With a `dtype` for the output, the tensors may differ in type.
const Operator operators::elementwise{
    "_elementwise(Tensor[] tensors, int[] steps, float[] numbers, " ARMOPS_OUTPUT_TYPE ") -> Tensor", make};

}  // namespace armops
