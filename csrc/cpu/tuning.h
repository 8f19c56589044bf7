// The numbers that decide speed and never a result's meaning: block sizes, and the costs that choices are made by.
#pragma once

#include "cpu/caches.h"

namespace armops::tuning {

// Memory

// What one core draws from beyond its L2, which is where a model's weights come from.
constexpr double kBytesPerCycle = 7;
// Prefetching hides all but this share of whichever takes less time, arithmetic or loading.
constexpr double kUnhiddenShare = 0.25;
// What can be counted on to stay in L2, beside code, stacks and conflicts between sets.
inline Index usable_l2(const Caches& caches) { return caches.l2 * 13 / 16; }

// Threads

struct ThreadCosts {
  double team;    // Work of fewer cycles stays on one thread.
  double member;  // Each thread needs this many cycles of work, to repay fetching its inputs from another core.
};
// Waking and joining torch's pool.
constexpr ThreadCosts kPoolCosts{48000, 12000};
// Handing work to threads that are already spinning.
constexpr ThreadCosts kCrewCosts{12000, 4000};

// GEMM

// A tile's rows of a stay in L1 while a block of b passes.
inline Index gemm_rows_bytes(const Caches& caches) { return caches.l1 / 2; }
// That block, and the next as it is prefetched, stay in L2 beside the rows of a and c.
inline Index gemm_block_bytes(const Caches& caches) { return caches.l2 * 3 / 16; }
// So does this much of a, for all the blocks of b that it meets. Fewer rows than these would reread b too often.
inline Index gemm_kept_bytes(const Caches& caches) { return caches.l2 * 7 / 16; }
constexpr Index kMinBlockRows = 96;
// Narrower blocks would reread a too often, and wider ones gain nothing.
constexpr Index kMinBlockColumns = 64, kMaxBlockColumns = 512;
// The rows that share one pass over b, for a matrix and for a convolution, whose rows also need pointers.
constexpr Index kMatrixRows = 768, kConvolutionRows = 384;
// Those pointers, which stay in cache beside the rows.
constexpr Index kMaxRowPointers = 8 * kKiB;
// Blocks of a matrix that must first be converted, transposed or packed.
constexpr Index kStagedRows = 192, kStagedColumns = 256, kStagedDepth = 256;
// A b with no more elements than this is read where it lies, since packing it would cost more than it saves.
constexpr Index kUnpackedElements = 8 * kKiB;

// What a task pays whatever its size. Streaming prepared weights from L2 takes as long as multiplying this many rows by
// them, and packing them on the way takes four times that.
constexpr double kPanelReadingRows = 8, kPackingRows = 32;
// Reading its rows takes as long as this many panels of outputs, or twice that if they must be copied first.
constexpr double kRowReadingPanels = .5, kRowStagingPanels = 1;
// 8-bit arithmetic is faster, so its reads weigh more.
constexpr double kInt8PanelReadingRows = 12;
// Starting a product and storing its sums cost as much as this many more rows, and steps of the depth.
constexpr Index kStartingRows = 4, kStartingDepth = 8;

// A system BLAS

// It is timed beside our kernel on products with each of these counts of rows, and of columns and depth.
constexpr Index kBlasRows[] = {12, 24, 48, 192}, kBlasSides[] = {32, 64, 128, 256};
// It must be this much faster, since a short measurement is rough.
constexpr double kBlasMargin = 1.5;

// 16 bits

// With no more rows than this, a layer waits for its weights, so it repays widening them from 16 bits on each call.
constexpr Index kWidenedRows = 8;
// With more than this, widening a block once beats widening it in registers for each tile of rows.
constexpr Index kRowsWidenedInRegisters = 24;
// Such a block stays in L2.
constexpr Index kWidenedColumns = 128, kWidenedDepth = 256;
// Sums that are not yet of the output's type take this many columns at a time.
constexpr Index kStagedSumColumns = 128;
// Rows that are rounded or rearranged for the kernel stay in L2 while every column passes, but are no fewer than this.
// Where the weights stay there too, more rows would save nothing and push them out.
inline Index staged_rows_bytes(const Caches& caches, Index weight_bytes) {
  return caches.l2 / (weight_bytes <= caches.l2 / 2 ? 8 : 2);
}
constexpr Index kMinStagedRows = 24;
// Pairing one input for BFMMLA costs as much as this many multiply-adds.
constexpr double kPairingMacs = 6;

// 8 bits

// A strip's sums stay in L1 until they are requantised.
inline Index int8_strip_bytes(const Caches& caches) { return lesser(caches.l1, 32 * kKiB) * 3 / 4; }
constexpr Index kMaxInt8Columns = 256;
// A depthwise block's sums stay there too.
constexpr Index kInt8DepthwiseOutputs = 32, kInt8DepthwiseChannels = 192, kInt8DepthwiseWindow = 128;

// Convolution

// To transform one vector at one Winograd point. The widest vectors take twice as long, being bound by stores.
inline double winograd_transform_cycles(Index lanes) { return lanes > 8 ? 7 : 3.5; }
// To start one point's product.
constexpr double kWinogradCallCycles = 60;
// The most that an estimate is taken to be wrong by. Forms that seem to cost more than this many of the best are not
// timed, and one that was timed gives way at a size where it does.
constexpr double kEstimateError = 3;
// To prepare one weight.
constexpr double kPrepareCycles = 1;
// Starting and storing one output costs as much as this many multiply-adds.
constexpr double kOutputMacs = 8;
// Summing its four lanes costs the narrow kernel this many more.
constexpr double kNarrowOutputMacs = 12;
// The deep kernel sums a whole vector, and finishes each output by itself.
constexpr double kDeepOutputCycles = 6;
// A tile one vector wide waits for loads and for its own sums, unless its multiplies take a lane, as NEON's do.
inline double one_vector_slowdown(Index vector_bytes) { return vector_bytes > 16 ? 1.6 : 1; }
// Bounds a thread's scratch, however large the weights.
constexpr Index kMaxWinogradBlockBytes = 2304 * kKiB, kMaxPatchBytes = 1536 * kKiB;
// A staged patch stays in L2 beside the algorithm's own blocks.
inline Index patch_bytes(const Caches& caches) { return lesser(caches.l2 * 3 / 8, kMaxPatchBytes); }
// Kernels this wide repay staging their few channels.
constexpr Index kLongKernel = 7;
// The rows of a depthwise task, whose outputs are still in cache for the pass that activates them.
constexpr Index kDepthwiseRows = 12;
// An NCHW depthwise layer copies a window of one channel, which stays in L1 beside the outputs.
inline Index plane_window_bytes(const Caches& caches) { return caches.l1 / 2; }
constexpr Index kPlaneColumns = 256, kMinPlaneRows = 8;
// It is transposed instead if its rows are shorter than this, or if their idle lanes cost more multiply-adds for each
// output than the two transposes do.
constexpr Index kMinPlaneColumns = 8, kTransposeMacs = 16;

// Norms, softmax and attention

// Tasks of rows for each thread, so that one that finishes early can help.
constexpr Index kTasksPerThread = 2;
// For one vector of values.
constexpr double kNormCycles = 6, kSoftmaxCycles = 10;
// A block of this many values is still in L1 for the pass that activates it.
constexpr Index kRowBlockValues = 2 * kKiB;
// A group norm measures an image in parts. Larger ones would round too much in float32, and merging smaller ones would
// cost more than it shares.
constexpr Index kNormPartPixels = 2 * kKiB, kMinNormPartPixels = 64;
// To merge one channel of one part.
constexpr double kNormMergeCycles = 6;
// The queries that share one packing of the keys and values, and that packing's cost in queries.
constexpr Index kAttentionRows = 768;
constexpr double kAttentionPackingRows = 12;
// With no more queries than this, keys and values are read where they lie.
constexpr Index kUnpackedAttentionRows = 3;
// The scores of this many queries and keys stay in L1 between the two products.
constexpr Index kAttentionStripRows = 12, kAttentionKeys = 256;

// Bands

// A working set starts to miss L2 at the first of these shares of it, and misses always at the second.
constexpr double kFittingShare = 0.6, kThrashingShare = 1.3;
// Starting one step on one band, and the tiles that its edges cut short.
constexpr double kBandStepCycles = 1500;
// A band of a layer needs about this many pixels for each thread, to share each pass over its weights.
constexpr Index kBandPixels = 96;
// Longer runs hold so many images at once that their bands are too thin.
constexpr Index kMaxBandSteps = 10;

}  // namespace armops::tuning
