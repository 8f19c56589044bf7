// A task packs one block of keys and values at a time, and passes its queries over it in strips whose scores stay in
// L1. Each query keeps a running softmax, so no memory grows with the product of the lengths.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "core/scratch.h"
#include "ops/attention/kernels.h"
#include "ops/attention/request.h"
#include "ops/copy/staged.h"
#include "ops/copy/widened.h"
#include "ops/list.h"
#include "ops/product/mixed.h"
#include "ops/rows.h"

namespace armops {
namespace {

constexpr Index kMaxStripRows = 4 * tuning::kAttentionStripRows;
// float16 holds a larger score so coarsely that its weight would be off by several percent.
constexpr float kMaxHalfScore = 64;

// A tensor seen as [batch, heads, rows, columns], with strides of zero where it is broadcast.
struct Heads {
  Walk batches;
  Index head_stride = 0, row_stride = 0, column_stride = 0;
  Index sharers = 1;  // How many of the output's heads use each of its own.

  Heads() = default;
  Heads(Integers sizes, Integers strides, Integers output) {
    const Index rank = Index(output.size()), missing = rank - Index(sizes.size());
    const auto size = [&](Index dim) { return dim < missing ? 1 : sizes[dim - missing]; };
    const auto stride = [&](Index dim) { return size(dim) == 1 ? 0 : strides[dim - missing]; };
    for (Index dim = 0; dim < rank - 3; ++dim) batches.add(output[dim], stride(dim));
    head_stride = stride(rank - 3);
    row_stride = stride(rank - 2);
    column_stride = size(rank - 1) == 1 ? 0 : stride(rank - 1);
    sharers = head_stride ? output[rank - 3] / size(rank - 3) : output[rank - 3];
  }

  Index offset(Index batch, Index head) const { return batches.offset(batch) + head / sharers * head_stride; }
};

// Heads that share their keys and values form a unit. Its rows are its queries, each with all of those heads in turn.
class AttentionOp final : public Op {
 public:
  AttentionOp(const AttentionRequest& r, const Context& context)
      : kernels_(context.kernels),
        key_slot_(r.key.slot),
        value_slot_(r.value.slot),
        mask_slot_(r.mask.slot),
        mask_size_(stored_size_of(r.mask.type)),
        scale_(float(r.scale)),
        fill_(float(r.fill)),
        causal_(r.causal),
        true_hides_(r.true_hides),
        zeroes_masked_rows_(r.zeroes_masked_rows) {
    type = context.output_type.value_or(r.query.type);
    sizes = r.checked_output_sizes(context);
    const Index rank = sizes.size();
    Dims order = sizes;
    for (Index dim = 0; dim < rank; ++dim) order[dim] = dim;
    // With three dimensions, the first is as likely to be a batch as heads.
    if (rank > 3) std::swap(order[rank - 3], order[rank - 2]);
    strides = context.output_strides(sizes, rank - 1, strides_in_order(sizes, order));
    if (is_empty()) return;

    heads_ = sizes[rank - 3];
    keys_ = r.key.sizes[rank - 2];
    depth_ = r.key.sizes[rank - 1];
    value_depth_ = sizes[rank - 1];
    if (r.scales_by_depth && depth_ > 0) scale_ = float(r.scale / std::sqrt(double(depth_)));
    const double scores = double(element_count(sizes) / value_depth_) * double(keys_) * (causal_ ? 0.5 : 1);
    // A few queries would not repay rounding the keys and values.
    if (sizes[rank - 2] >= tuning::kAttentionStripRows) precision_ = DType(r.precision);
    packing_ = choose_packing(kernels_, precision_, true, INT64_MAX);
    cycles_ = scores * (double(depth_ + value_depth_) / gemm().macs_per_cycle +
                        tuning::kSoftmaxCycles / double(kernels_.single->gemm.lanes));
    storage_ = storage_for(gemm(), r.query.slot, kNoSlot);
    if (is_reduced()) storage_.reads = storage_.rounds |= bit_of(key_slot_) | bit_of(value_slot_);
    storage_.writes_rounded = false;
    needs.threads = context.useful_threads(cycles_);

    query_type_ = row_type(gemm(), r.query.type), key_type_ = r.key.type, value_type_ = r.value.type;
    const bool copies = depth_ > 0 && (query_type_ != r.query.type || (r.query.strides[rank - 1] != 1 && depth_ > 1));
    const Dims query_strides = copies ? contiguous_strides(r.query.sizes) : Dims(r.query.strides);
    staged_query_ = StagedInput(context, r.query, copies, query_type_, query_strides, needs);
    query_ = {r.query.sizes, query_strides, sizes};
    key_ = {r.key.sizes, r.key.strides, sizes};
    value_ = {r.value.sizes, r.value.strides, sizes};
    mask_ = {r.mask.sizes, r.mask.strides, sizes};
    output_ = {sizes, strides, sizes};
    group_ = std::gcd(key_.sharers, value_.sharers);
    divide_work(sizes[rank - 2] * group_, element_count(Integers(sizes).first(rank - 2)) / group_);
  }

  Summary summary() const override {
    return {.algorithm = std::string("blocked") + arithmetic_suffix(gemm(), packing_),
            .isa = gemm().isa,
            .split = split_,
            .cycles = cycles_,
            .arithmetic = reduced_arithmetic(gemm())};
  }
  Storage storage() const override { return storage_; }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte* query = staged_query_.fetch(operands, team);
    team.run(split_.units * split_.row_parts, [&](Index task, std::byte* scratch) {
      Task(*this, operands, query, task / split_.row_parts, scratch)
          .run(share(split_.rows, split_.row_parts, task % split_.row_parts));
    });
  }

 private:
  const GemmKernel& gemm() const { return float_kernel(kernels_, precision_, packing_, true); }
  bool is_reduced() const { return packing_ != Packing::kFloat32; }
  bool is_half() const { return packing_ == Packing::kOwnType; }
  PanelLayout panels(Index rows, Index columns) const {
    return PanelLayout::of(1, columns, rows, precision_, packing_);
  }
  Index padded(Index depth) const { return packing_ == Packing::kFours ? round_up(depth, kFour) : depth; }
  bool gathers_mask() const { return mask_slot_ != kNoSlot && mask_.column_stride != 1 && keys_ > 1; }

  void divide_work(Index rows, Index units) {
    const Index threads = needs.threads, float_bytes = sizeof(float);
    split_ = split_work(rows, units, tuning::kAttentionRows, threads, {tuning::kAttentionPackingRows, 0});
    // A causal task's work grows with its rows' positions, so threads need several each to come out even.
    if (causal_ && threads > 1) {
      const Index parts =
          lesser(ceil_div(threads * tuning::kTasksPerThread, units), rows / tuning::kAttentionStripRows);
      split_.row_parts = greater(split_.row_parts, parts);
    }
    split_.unit_parts = units;
    const Index task_rows = ceil_div(rows, split_.row_parts);
    const Index fitting = tuning::gemm_block_bytes(kernels_.caches) / ((depth_ + value_depth_) * float_bytes);
    const Index most_keys =
        within(round_down(fitting, tuning::kMinBlockColumns), tuning::kMinBlockColumns, tuning::kAttentionKeys);
    key_block_ = round_up(even_block(keys_, most_keys), tuning::kMinBlockColumns);
    const bool has_few_rows = !is_reduced() && task_rows <= tuning::kUnpackedAttentionRows;
    packs_keys_ = !has_few_rows || key_.column_stride != 1;
    packs_values_ = !has_few_rows || value_.column_stride != 1 || value_depth_ % kernels_.single->gemm.lanes;
    keeps_sums_ = keys_ > key_block_;

    const Index fitting_rows = tuning::gemm_rows_bytes(kernels_.caches) / (key_block_ * float_bytes);
    strip_rows_ = within(round_down(fitting_rows, kTileRows), tuning::kAttentionStripRows, kMaxStripRows);
    const Index strip = lesser(task_rows, strip_rows_), kept = keeps_sums_ ? task_rows : strip;
    Offsets own;
    key_panels_ = own.take(packs_keys_ ? panels(depth_, key_block_).bytes() : 0);
    value_panels_ = own.take(packs_values_ ? panels(key_block_, value_depth_).bytes() : 0);
    scores_ = own.take(strip * key_block_ * float_bytes);
    sums_ = own.take(kept * value_depth_ * float_bytes);
    softmaxes_ = own.take(kept * sizeof(RunningSoftmax));
    masks_ = own.take(gathers_mask() ? strip * key_block_ * mask_size_ : 0);
    halves_ = own.take(is_half() ? strip * key_block_ * size_of(precision_) : 0);
    if (is_reduced()) {
      scoring_.emplace(kernels_, gemm(), panels(depth_, key_block_), query_type_, DType::kFloat32, std::nullopt);
      mixing_.emplace(kernels_, gemm(), panels(key_block_, value_depth_), gemm().sums, DType::kFloat32,
                      DType::kFloat32);
      product_ = own.take(greater(scoring_->scratch_bytes(strip), mixing_->scratch_bytes(strip)));
    }
    needs.thread_bytes = own.total();
  }

  class Task {
   public:
    Task(const AttentionOp& op, const Operands& operands, const std::byte* query, Index unit, std::byte* scratch)
        : op_(op), kernels_(kernels_for<AttentionKernels>(op.kernels_.vectors)), scratch_(scratch) {
      const Index batch = unit * op.group_ / op.heads_, head = unit * op.group_ % op.heads_;
      const auto matrix = [&](std::byte* data, DType type, const Heads& tensor) {
        return Matrix{data + tensor.offset(batch, head) * size_of(type), type, tensor.row_stride, tensor.column_stride};
      };
      query_ = query + op.query_.offset(batch, head) * size_of(op.query_type_);
      key_ = matrix(operands[op.key_slot_], op.key_type_, op.key_);
      value_ = matrix(operands[op.value_slot_], op.value_type_, op.value_);
      mask_ =
          op.mask_slot_ == kNoSlot ? nullptr : operands[op.mask_slot_] + op.mask_.offset(batch, head) * op.mask_size_;
      output_ = operands.output + op.output_.offset(batch, head) * size_of(op.type);
    }

    void run(Range rows) {
      if (op_.keys_ == 0)
        return for_each_row(rows, [&](Index, Index query, Index head) {
          const Index size = size_of(op_.type);
          std::memset(output_ + (query * op_.output_.row_stride + head * op_.output_.head_stride) * size, 0,
                      op_.value_depth_ * size);
        });
      attend_to_all(rows);
      if (are_sums_finite_ || op_.is_half()) return;
      // Huge values may have overflowed. They cannot under weights that add up to no more than a half.
      shrink_ = std::ldexp(1.f, -(kWeightBits + std::ilogb(double(op_.keys_)) + 2));
      attend_to_all(rows);
    }

   private:
    void attend_to_all(Range rows) {
      for (Index first = 0; first < keys_seen(rows); first += op_.key_block_) {
        const Range block{first, lesser(keys_seen(rows), first + op_.key_block_)};
        pack(block);
        for (Index begin = rows.begin; begin < rows.end; begin += op_.strip_rows_) {
          const Range strip{begin, lesser(rows.end, begin + op_.strip_rows_)};
          const Range keys{first, lesser(block.end, keys_seen(strip))};
          if (length(keys) > 0) attend(strip, keys, length(block), op_.keeps_sums_ ? strip.begin - rows.begin : 0);
        }
      }
    }

    // Calls visit(its place among the rows, its query, its head within the unit).
    template <class Visit>
    void for_each_row(Range rows, Visit visit) const {
      const Index group = op_.group_, count = length(rows);
      if (group == 1) {
        for (Index i = 0; i < count; ++i) visit(i, rows.begin + i, 0);
        return;
      }
      for (Index i = 0, query = rows.begin / group, head = rows.begin % group; i < count; ++i) {
        visit(i, query, head);
        if (++head == group) head = 0, ++query;
      }
    }
    Index keys_seen(Range rows) const {
      return op_.causal_ ? lesser(op_.keys_, (rows.end - 1) / op_.group_ + 1) : op_.keys_;
    }

    void pack_matrix(const Matrix& matrix, Index rows, Index columns, Index place) const {
      const PanelLayout layout = op_.panels(rows, columns);
      for (Index panel = 0; panel < layout.panels(); ++panel)
        pack_panel(op_.kernels_, {matrix, rows}, layout, panel, scratch_ + place);
    }

    void pack(Range keys) const {
      const Matrix key = offset(key_, keys.begin, 0), value = offset(value_, keys.begin, 0);
      if (op_.packs_keys_)
        pack_matrix({key.data, key.type, key.column_stride, key.row_stride}, op_.depth_, length(keys), op_.key_panels_);
      if (op_.packs_values_ && value.column_stride == 1 && !op_.is_reduced()) {
        kernels_.pack_values(floats_at(value.data, 0), value.row_stride, length(keys), op_.value_depth_,
                             buffer_at<float>(scratch_, op_.value_panels_));
      } else if (op_.packs_values_) {
        pack_matrix(value, length(keys), op_.value_depth_, op_.value_panels_);
      }
    }

    const void* gathered_mask(Index place, const std::byte* mask, Index keys) const {
      const Index size = op_.mask_size_, step = op_.mask_.column_stride * size;
      std::byte* gathered = scratch_ + op_.masks_ + place * op_.key_block_ * size;
      for (Index i = 0; i < keys; ++i) {
        size == 1 ? std::memcpy(gathered + i, mask + i * step, 1)
                  : std::memcpy(gathered + i * sizeof(float), mask + i * step, sizeof(float));
      }
      return gathered;
    }

    // One address for each of the strip's rows, `size` bytes to an element.
    template <class Pointer>
    void point_at_rows(Range strip, const void* first, const Heads& tensor, Index size, Pointer* pointers) const {
      std::byte* start = static_cast<std::byte*>(const_cast<void*>(first));
      for_each_row(strip, [=, down = tensor.row_stride * size, across = tensor.head_stride * size](Index i, Index query,
                                                                                                   Index head) {
        pointers[i] = static_cast<Pointer>(static_cast<void*>(start + query * down + head * across));
      });
    }

    void describe_scores(Range strip, Range keys, ScoreRow* rows) const {
      const void* masks[kMaxStripRows];
      const Index size = op_.mask_size_, count = length(strip);
      if (mask_) point_at_rows(strip, mask_ + keys.begin * op_.mask_.column_stride * size, op_.mask_, size, masks);
      for (Index i = 0; op_.gathers_mask() && i < count; ++i)
        masks[i] = gathered_mask(i, static_cast<const std::byte*>(masks[i]), length(keys));
      for_each_row(strip, [&, has_mask = bool(mask_), causal = op_.causal_](Index i, Index query, Index) {
        rows[i] = {has_mask ? masks[i] : nullptr,
                   causal ? within(query + 1 - keys.begin, 0, length(keys)) : length(keys)};
      });
    }

    // The products are so small that cutting them into blocks would take a tenth of their time.
    void take_product(const std::optional<MixedGemm>& reduced, const GemmArgs& args) const {
      if (reduced) return reduced->run(args, {}, 0, scratch_ + op_.product_);
      const GemmKernel& gemm = op_.kernels_.single->gemm;
      args.depth > 0 && args.depth <= gemm.max_depth ? gemm.multiply(args) : multiply(op_.kernels_, gemm, args, {});
    }

    // `kept` is the strip's first row among the sums and softmaxes.
    void attend(Range strip, Range keys, Index packed_keys, Index kept) {
      const AttentionOp& op = op_;
      const Index stride = round_up(length(keys), kPanel);
      float *scores = buffer_at<float>(scratch_, op.scores_),
            *sums = buffer_at<float>(scratch_, op.sums_) + kept * op.value_depth_;
      RunningSoftmax* softmaxes = buffer_at<RunningSoftmax>(scratch_, op.softmaxes_) + kept;
      const void *queries[kMaxStripRows], *weights[kMaxStripRows];
      ScoreRow score_rows[kMaxStripRows];
      point_at_rows(strip, query_, op.query_, size_of(op.query_type_), queries);
      uint16_t* halves = op.is_half() ? buffer_at<uint16_t>(scratch_, op.halves_) : nullptr;
      for (Index i = 0; i < length(strip); ++i)
        weights[i] = halves ? static_cast<void*>(halves + i * stride) : scores + i * stride;
      describe_scores(strip, keys, score_rows);

      GemmArgs args{};
      args.rows = length(strip);
      args.segments = 1;
      args.clamp = kNoClamp;
      args.b_row_stride = kPanel;
      if (op.packs_keys_) {
        args.a = queries;
        // Whole vectors are faster to write, and the panels are padded.
        args.columns = round_up(length(keys), op.gemm().lanes);
        args.depth = op.depth_;
        args.b = scratch_ + op.key_panels_;
        args.panel_stride = op.padded(op.depth_) * kPanel;
        args.c = scores;
        args.c_stride = stride;
        take_product(op.scoring_, args);
      } else {
        for (Index i = 0; i < length(strip); ++i) {
          op.kernels_.movement->dots(static_cast<const float*>(queries[i]),
                                     floats_at(offset(key_, keys.begin, 0).data, 0), op.key_.row_stride, length(keys),
                                     op.depth_, scores + i * stride, 1);
        }
      }
      float* earlier = keys.begin ? sums : nullptr;
      kernels_.weigh({scores, stride, length(strip), length(keys), score_rows, op.scale_, op.fill_, op.mask_size_ == 1,
                      op.true_hides_, softmaxes, earlier, op.value_depth_, op.value_depth_, halves});
      if (shrink_ != 1)
        Epilogue{.alpha = shrink_}.apply(
            op.kernels_, {scratch_ + op.scores_, DType::kFloat32, stride, length(strip), length(keys), 0});
      args.a = weights;
      args.columns = args.c_stride = args.addend_stride = op.value_depth_;
      args.depth = length(keys);
      args.c = sums;
      args.addend = earlier;
      if (op.packs_values_) {
        args.b = scratch_ + op.value_panels_;
        args.panel_stride = op.padded(packed_keys) * kPanel;
      } else {
        args.b = offset(value_, keys.begin, 0).data;
        args.b_row_stride = op.value_.row_stride;
        args.panel_stride = kPanel;
      }
      take_product(op.mixing_, args);

      if (keys.end < keys_seen(strip)) return;
      for (Index i = 0; shrink_ != 1 && i < length(strip); ++i) softmaxes[i].total *= shrink_;
      if (op.is_half()) flag_coarse_scores({softmaxes, size_t(length(strip))});
      write_outputs(strip, sums, softmaxes);
    }

    // As an overflow, after which the runtime takes float32. A very negative peak may be just what a mask added.
    void flag_coarse_scores(std::span<const RunningSoftmax> softmaxes) const {
      for (const RunningSoftmax& softmax : softmaxes) {
        if ((mask_ ? softmax.peak : std::abs(softmax.peak)) > kMaxHalfScore) std::feraiseexcept(FE_OVERFLOW);
      }
    }

    // 16-bit outputs are first finished where the sums lie.
    void write_outputs(Range strip, float* sums, const RunningSoftmax* softmaxes) {
      const Index columns = op_.value_depth_;
      const bool rounds = op_.type != DType::kFloat32;
      std::byte* outputs[kMaxStripRows];
      float* finished[kMaxStripRows];
      point_at_rows(strip, output_, op_.output_, size_of(op_.type), outputs);
      for (Index i = 0; i < length(strip); ++i) finished[i] = rounds ? sums + i * columns : floats_at(outputs[i], 0);
      are_sums_finite_ &=
          kernels_.write_rows(sums, softmaxes, length(strip), columns, op_.zeroes_masked_rows_, finished);
      for (Index i = 0; rounds && i < length(strip); ++i) {
        round_rows(op_.kernels_, {reinterpret_cast<std::byte*>(finished[i]), DType::kFloat32, columns, 1},
                   {outputs[i], op_.type, columns, 1}, 1, columns);
      }
    }

    const AttentionOp& op_;
    const AttentionKernels& kernels_;
    std::byte* scratch_;
    // At the unit's first head.
    const std::byte *query_, *mask_;
    Matrix key_, value_;
    std::byte* output_;
    float shrink_ = 1;  // A factor for all of the weights.
    bool are_sums_finite_ = true;
  };

  const Kernels& kernels_;
  StagedInput staged_query_;
  Slot key_slot_, value_slot_, mask_slot_;
  Index mask_size_;
  float scale_, fill_;
  bool causal_, true_hides_, zeroes_masked_rows_;
  Heads query_, key_, value_, mask_, output_;
  Index heads_, group_, keys_, depth_, value_depth_, key_block_, strip_rows_;
  bool packs_keys_, packs_values_;
  bool keeps_sums_;  // From one block of keys to the next.
  Index key_panels_, value_panels_, scores_, sums_, softmaxes_, masks_, halves_, product_;  // In a thread's scratch.
  DType precision_ = DType::kFloat32, query_type_, key_type_, value_type_;
  Packing packing_ = Packing::kFloat32;        // Of the keys and values.
  std::optional<MixedGemm> scoring_, mixing_;  // The two products, if they are in 16 bits.
  Storage storage_;
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  return std::make_unique<AttentionOp>(AttentionRequest::read(arguments), context);
}

}  // namespace

// softmax(scale * query @ key^T + mask) @ value, on [..., heads, length, depth]. Batches broadcast, and several heads
// may share a key's or a value's. A bool mask replaces a score by `fill` where it is false, or with `true_hides` where
// it is true. With `causal`, query i sees keys up to i. A query that sees none gives zeros, or else NaN. From four
// dimensions up, the output lies as [..., length, heads, depth]. `scales_by_depth` divides the scale by the root of the
// depth. `precision` is the code of a type in which both products may be taken.
const Operator operators::attention{
    "_attention(Tensor query, Tensor key, Tensor value, Tensor? mask, float scale, float fill, bool causal=False, "
    "bool true_hides=False, bool zeroes_masked_rows=True, bool scales_by_depth=False, int precision=6) -> Tensor",
    make};

}  // namespace armops
