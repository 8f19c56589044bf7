#include "ops/product/blas.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <deque>
#include <memory>
#include <new>
#include <vector>

#include "cpu/own_threads.h"
#include "kernels/select.h"

namespace armops {
namespace {

using tuning::kBlasMargin, tuning::kBlasRows, tuning::kBlasSides;

constexpr int kRowMajor = 101, kNoTranspose = 111;  // The CBLAS standard fixes these.
constexpr Index kMaxDepth = 512, kMaxColumns = tuning::kMaxBlockColumns, kGatheredRows = tuning::kStagedRows;

struct Choice {
  Sgemm* sgemm = nullptr;
  BlasGains gains;

  bool takes(Index rows, Index columns, Index depth, Index threads) const {
    return sgemm && gains.wins(rows, lesser(columns, depth), threads);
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

using Clock = std::chrono::steady_clock;
constexpr Index kTimedRows = std::end(kBlasRows)[-1], kTimedSide = std::end(kBlasSides)[-1];

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// A product to time.
class Trial {
 public:
  Trial(Index rows, Index side) : a_(rows * side, 1), b_(side * side, 1), c_(rows * side) {
    for (Index row = 0; row < rows; ++row) pointers_.push_back(&a_[row * side]);
    args_.a = pointers_.data();
    args_.rows = rows;
    args_.columns = args_.depth = args_.c_stride = side;
    args_.segments = 1;
    args_.b = b_.data();
    args_.panel_stride = side * kPanel;
    args_.b_row_stride = kPanel;
    args_.c = c_.data();
    args_.clamp = kNoClamp;
  }

  void run(const GemmKernel& kernel) const { kernel.multiply(args_); }

 private:
  std::vector<float> a_, b_, c_;
  std::vector<const void*> pointers_;
  GemmArgs args_{};
};

// How many times as fast the library is as our kernel, while that many threads each do the same.
double measure_gain(Index rows, Index side, Index threads) {
  constexpr int kRounds = 4;
  std::deque<Trial> trials;
  for (Index i = 0; i < threads; ++i) trials.emplace_back(rows, side);
  const auto seconds = [&](const GemmKernel& kernel) {
    const int repeats = threads > 1 ? 4 : 1;  // Waking the threads must not count for much.
    const Clock::time_point start = Clock::now();
    Team{threads, launch_on_own_threads, nullptr, 0}.run(threads, [&](Index i, std::byte*) {
      for (int repeat = 0; repeat < repeats && own_blocks(); ++repeat) trials[i].run(kernel);
    });
    return seconds_since(start);
  };
  double ours = kInfinity, theirs = kInfinity;
  for (int round = 0; round < kRounds; ++round) {
    ours = std::min(ours, seconds(current_kernels().single->gemm));
    theirs = std::min(theirs, seconds(kBlasKernel));
  }
  return ours / theirs;
}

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

bool BlasGains::wins(Index rows, Index side, Index threads) const {
  const auto timed_below = [](const auto& timed, Index size) {
    return std::upper_bound(std::begin(timed), std::end(timed), size) - std::begin(timed) - 1;
  };
  const Index i = timed_below(kBlasSides, side), j = timed_below(kBlasRows, rows);
  return i >= 0 && j >= 0 && on_one_thread[i][j] * std::min(1., full_speed_callers / double(threads)) > kBlasMargin;
}

bool use_blas(Sgemm* sgemm, bool always, Index threads) {
  choice = {};
  if (!sgemm || !own_blocks()) return false;
  choice.sgemm = sgemm;
  BlasGains& gains = choice.gains;
  bool wins_any = false;
  for (size_t i = 0; i < std::size(kBlasSides); ++i) {
    // From the most rows down, so that one lucky time on a small product decides nothing.
    double gain = kInfinity;
    for (size_t j = std::size(kBlasRows); j-- > 0 && gain > kBlasMargin;) {
      if (!always) gain = std::min(gain, measure_gain(kBlasRows[j], kBlasSides[i], 1));
      gains.on_one_thread[i][j] = gain;
      wins_any |= gain > kBlasMargin;
    }
  }
  if (!wins_any) choice = {};
  if (wins_any && always) gains.full_speed_callers = kInfinity;
  if (wins_any && !always && threads > 1) {
    const double kept = measure_gain(kTimedRows, kTimedSide, threads) / measure_gain(kTimedRows, kTimedSide, 1);
    gains.full_speed_callers = std::clamp(kept * double(threads), 1., double(threads));
  }
  return wins_any;
}

bool blas_takes(const GemmArgs& whole) {
  return choice.sgemm &&
         choice.takes(whole.rows, whole.columns, whole.segments * whole.depth, Team::current_workers()) &&
         whole.c_stride >= whole.columns && whole.c_stride <= INT_MAX && own_blocks();
}

// A BLAS cuts its operands up for itself, so its blocks are as wide as the copies may be.
Blocks blas_blocks(const GemmArgs& whole) {
  return Blocks(kBlasKernel, current_kernels().caches, whole)
      .of_all_rows(whole, round_up(even_block(whole.columns, kMaxColumns), kPanel));
}

const char* product_isa(const char* own, const Split& split, Index threads, Index columns, Index depth) {
  const Index task_columns = lesser(columns, ceil_div(split.units, split.unit_parts) * kPanel);
  const Index workers = within(split.tasks(), 1, threads);
  return choice.takes(ceil_div(split.rows, split.row_parts), task_columns, depth, workers) ? kBlasKernel.isa : own;
}

}  // namespace armops
