#include "ops/product/blas.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <memory>
#include <new>
#include <vector>

#include "kernels/select.h"

namespace armops {
namespace {

using tuning::kBlasRows, tuning::kBlasSides;

constexpr int kRowMajor = 101, kNoTranspose = 111;  // The CBLAS standard fixes these.
constexpr Index kMaxDepth = 512, kMaxColumns = tuning::kMaxBlockColumns, kGatheredRows = tuning::kStagedRows;
constexpr Index kNever = INT64_MAX;

struct Choice {
  Sgemm* sgemm = nullptr;
  Index fewest_rows[std::size(kBlasSides)] = {};  // For each side.

  bool takes(Index rows, Index columns, Index depth) const {
    if (!sgemm) return false;
    const Index sides =
        std::upper_bound(std::begin(kBlasSides), std::end(kBlasSides), lesser(columns, depth)) - std::begin(kBlasSides);
    return sides > 0 && rows >= fewest_rows[sides - 1];
  }
} choice;

// A BLAS takes plain matrices. Copying a block at a time spares a model a second copy of its weights.
struct PlainBlocks {
  // The extra panel keeps rows from all falling in the same sets of the cache.
  alignas(kCacheLine) float b[kMaxDepth * (kMaxColumns + kPanel)];
  alignas(kCacheLine) float a[kGatheredRows * kMaxDepth];
};

// Null if there is no memory for them.
PlainBlocks* own_blocks() {
  thread_local const std::unique_ptr<PlainBlocks> blocks(new (std::nothrow) PlainBlocks);
  return blocks.get();
}

Matrix floats(const float* data, Index stride) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), DType::kFloat32, stride, 1};
}

const float* row_of_a(const GemmArgs& args, Index row, Index segment = 0) {
  return static_cast<const float*>(args.a[segment * args.pointer_stride + row]) + args.a_offset;
}

// The stride of a's rows, or zero unless they make a matrix where they lie.
Index stride_in_place(const GemmArgs& args) {
  if (args.segments > 1 || args.rows < 2) return 0;
  const auto step = [&](Index row) { return intptr_t(args.a[row]) - intptr_t(args.a[row - 1]); };
  for (Index row = 2; row < args.rows; ++row) {
    if (step(row) != step(1)) return 0;
  }
  const Index stride = step(1) / Index{sizeof(float)};
  return stride >= args.depth && stride <= INT_MAX ? stride : 0;
}

void gather_rows(const GemmArgs& args, Range rows, float* plain) {
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index segment = 0; segment < args.segments; ++segment)
      plain = std::copy_n(row_of_a(args, row, segment), args.depth, plain);
  }
}

void multiply_block(const GemmArgs& args) {
  const Movement& movement = *current_kernels().movement;
  PlainBlocks& plain = *own_blocks();
  const Index depth = args.segments * args.depth, b_stride = round_up(args.columns, kPanel) + kPanel;
  for (Index column = 0; column < args.columns; column += kPanel) {
    const float* panel = static_cast<const float*>(args.b) + column / kPanel * args.panel_stride;
    movement.copy(floats(panel, args.b_row_stride), floats(plain.b + column, b_stride), depth,
                  lesser(kPanel, args.columns - column));
  }

  const bool accumulates = args.addend == args.c;
  const auto multiply_rows = [&](Range rows, const float* a, Index a_stride) {
    float* c = static_cast<float*>(args.c) + rows.begin * args.c_stride;
    choice.sgemm(kRowMajor, kNoTranspose, kNoTranspose, int(length(rows)), int(args.columns), int(depth), 1, a,
                 int(a_stride), plain.b, int(b_stride), accumulates, c, int(args.c_stride));
  };
  if (const Index stride = stride_in_place(args)) {
    multiply_rows({0, args.rows}, row_of_a(args, 0), stride);
  } else {
    const Index parts = ceil_div(args.rows, kGatheredRows);
    for (Index part = 0; part < parts; ++part) {
      gather_rows(args, share(args.rows, parts, part), plain.a);
      multiply_rows(share(args.rows, parts, part), plain.a, depth);
    }
  }

  const auto finish = [&](Activation activation, const void* addend, Index addend_stride) {
    movement.finish({args.c, args.c_stride, args.rows, args.columns, activation, addend, addend_stride});
  };
  if (args.bias) finish({}, args.bias, 0);
  if (args.addend && !accumulates) finish({}, args.addend, args.addend_stride);
  if (args.clamp.low > -kInfinity || args.clamp.high < kInfinity)
    finish({ActivationKind::kHardtanh, args.clamp.low, args.clamp.high}, nullptr, 0);
}

// Operands for every size that is timed.
class Trial {
 public:
  bool blas_wins(Index rows, Index side) {
    std::vector<const void*> pointers(rows);
    for (Index row = 0; row < rows; ++row) pointers[row] = &a_[row * side];
    GemmArgs args{};
    args.a = pointers.data();
    args.rows = rows;
    args.columns = args.depth = args.c_stride = side;
    args.segments = 1;
    args.b = b_.data();
    args.panel_stride = side * kPanel;
    args.b_row_stride = kPanel;
    args.c = c_.data();
    args.clamp = kNoClamp;
    double ours = kInfinity, theirs = kInfinity;
    for (int round = 0; round < kRounds; ++round) {
      ours = std::min(ours, seconds(current_kernels().single->gemm, args));
      theirs = std::min(theirs, seconds(kBlasKernel, args));
    }
    return theirs * tuning::kBlasMargin < ours;
  }

 private:
  static constexpr int kRounds = 4;
  static constexpr Index kRows = std::end(kBlasRows)[-1], kSide = std::end(kBlasSides)[-1];

  static double seconds(const GemmKernel& kernel, const GemmArgs& args) {
    const auto start = std::chrono::steady_clock::now();
    kernel.multiply(args);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<float> a_ = std::vector<float>(kRows * kSide, 1), b_ = std::vector<float>(kSide * kSide, 1);
  std::vector<float> c_ = std::vector<float>(kRows * kSide);
};

}  // namespace

// Only the driver reads this description. Layers are planned for our own kernel.
const GemmKernel kBlasKernel{.isa = "blas",
                             .operands = DType::kFloat32,
                             .sums = DType::kFloat32,
                             .lanes = 1,
                             .tile_columns = kMaxColumns,
                             .macs_per_cycle = 0,
                             .max_depth = kMaxDepth,
                             .multiply = multiply_block};

bool use_blas(Sgemm* sgemm, bool always) {
  choice = {};
  if (!sgemm || !own_blocks()) return false;
  choice.sgemm = sgemm;
  Trial trial;
  bool wins_any = false;
  for (size_t i = 0; i < std::size(kBlasSides); ++i) {
    // From the most rows down, so that one lucky time on a small product decides nothing.
    choice.fewest_rows[i] = kNever;
    for (auto rows = std::rbegin(kBlasRows); rows != std::rend(kBlasRows); ++rows) {
      if (!always && !trial.blas_wins(*rows, kBlasSides[i])) break;
      choice.fewest_rows[i] = *rows;
      wins_any = true;
    }
  }
  if (!wins_any) choice = {};
  return wins_any;
}

bool blas_takes(const GemmArgs& whole) {
  return choice.takes(whole.rows, whole.columns, whole.segments * whole.depth) && whole.c_stride >= whole.columns &&
         whole.c_stride <= INT_MAX && own_blocks();
}

// A BLAS cuts its operands up for itself, so its blocks are as wide as the copies may be.
Blocks blas_blocks(const GemmArgs& whole) {
  return Blocks(kBlasKernel, current_kernels().caches, whole)
      .of_all_rows(whole, round_up(even_block(whole.columns, kMaxColumns), kPanel));
}

const char* product_isa(const char* own, const Split& split, Index columns, Index depth) {
  const Index task_columns = lesser(columns, ceil_div(split.units, split.unit_parts) * kPanel);
  return choice.takes(ceil_div(split.rows, split.row_parts), task_columns, depth) ? kBlasKernel.isa : own;
}

}  // namespace armops
