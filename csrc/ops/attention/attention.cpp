// A task takes one block of keys and values at a time, and passes its queries over it in strips whose scores stay in
// L1. Each query keeps a running softmax, so no memory grows with the product of the lengths. Many queries pack the
// block for the GEMM kernel. A few read it where it lies, and may divide the keys among tasks.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "core/scratch.h"
#include "ops/attention/heads.h"
#include "ops/attention/masks.h"
#include "ops/attention/parts.h"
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

// Heads that share their keys and values form a unit. Its rows are its queries, each with all of those heads in turn.
class AttentionOp final : public Op {
 public:
  AttentionOp(const AttentionRequest& r, const Context& context)
      : kernels_(context.kernels),
        key_slot_(r.key.slot),
        value_slot_(r.value.slot),
        mask_slot_(r.mask.slot),
        mask_type_(r.mask.type),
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
    const Index queries = sizes[rank - 2];
    keys_ = causal_ ? lesser(r.key.sizes[rank - 2], queries) : r.key.sizes[rank - 2];
    depth_ = r.key.sizes[rank - 1];
    value_depth_ = sizes[rank - 1];
    if (r.scales_by_depth && depth_ > 0) scale_ = float(r.scale / std::sqrt(double(depth_)));
    key_ = {r.key.sizes, r.key.strides, sizes};
    value_ = {r.value.sizes, r.value.strides, sizes};
    mask_ = {r.mask.sizes, r.mask.strides, sizes};
    output_ = {sizes, strides, sizes};
    key_type_ = r.key.type, value_type_ = r.value.type;
    group_ = std::gcd(key_.sharers, value_.sharers);
    const Index rows = queries * group_, units = element_count(Integers(sizes).first(rank - 2)) / group_;

    // A few queries would not repay rounding the keys and values.
    if (queries >= tuning::kAttentionStripRows) precision_ = DType(r.precision);
    packing_ = choose_packing(kernels_, precision_, true, INT64_MAX);
    const bool is_long = queries == 1 || keys_ >= tuning::kInPlaceKeys;
    is_in_place_ = !is_reduced() && rows <= (is_long ? tuning::kInPlaceRows : tuning::kUnpackedAttentionRows) &&
                   key_.column_stride == 1 && value_.column_stride == 1;
    storage_ = storage_for(gemm(), r.query.slot, kNoSlot);
    if (is_reduced()) storage_.reads = storage_.rounds |= bit_of(key_slot_) | bit_of(value_slot_);
    storage_.writes_rounded = false;
    cycles_ = double(units) * double(keys_) * cycles_for_key(rows);
    needs.threads = context.useful_threads(cycles_);

    query_type_ = is_in_place_ ? r.query.type : row_type(gemm(), r.query.type);
    const bool is_strided = !is_in_place_ && r.query.strides[rank - 1] != 1 && depth_ > 1;
    const bool copies = depth_ > 0 && (query_type_ != r.query.type || is_strided);
    const Dims query_strides = copies ? contiguous_strides(r.query.sizes) : Dims(r.query.strides);
    staged_query_ = StagedInput(context, r.query, copies, query_type_, query_strides, needs);
    query_ = {r.query.sizes, query_strides, sizes};
    is_in_place_ ? divide_keys(rows, units) : divide_rows(rows, units);
    lay_out_scratch();
  }

  Summary summary() const override {
    return {.algorithm = is_in_place_ ? "streamed" : std::string("blocked") + arithmetic_suffix(gemm(), packing_),
            .isa = gemm().isa,
            .split = split_,
            .cycles = cycles_,
            .arithmetic = reduced_arithmetic(gemm())};
  }
  Storage storage() const override { return storage_; }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte* query = staged_query_.fetch(operands, team);
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      const Index unit = task / split_.row_parts, part = task % split_.row_parts;
      Task own(*this, operands, query, unit, scratch);
      is_in_place_ ? own.run({0, split_.rows}, part) : own.run(share(split_.rows, split_.row_parts, part), 0);
    });
    // There is too little to merge for threads to share.
    for (Index unit = 0; parts_.count() > 1 && unit < split_.units; ++unit)
      Task(*this, operands, query, unit, team.scratch).merge_parts();
  }

 private:
  const GemmKernel& gemm() const { return float_kernel(kernels_, precision_, packing_, true); }
  bool is_reduced() const { return packing_ != Packing::kFloat32; }
  bool is_half() const { return packing_ == Packing::kOwnType; }
  PanelLayout panels(Index rows, Index columns) const {
    return PanelLayout::of(1, columns, rows, precision_, packing_);
  }
  Index padded(Index depth) const { return packing_ == Packing::kFours ? round_up(depth, kFour) : depth; }
  bool has_mask() const { return mask_slot_ != kNoSlot; }
  bool gathers_mask() const {
    return has_mask() && (is_16bit_float(mask_type_) || (mask_.column_stride != 1 && keys_ > 1));
  }
  bool skips_hidden_keys() const { return has_mask() && mask_type_ == DType::kBool && fill_ == -kInfinity; }
  // As the kernel reads it.
  DType gathered_mask_type() const { return mask_type_ == DType::kBool ? DType::kUInt8 : DType::kFloat32; }

  // Of one unit.
  double cycles_for_key(Index rows) const {
    const double score = double(depth_ + value_depth_) / gemm().macs_per_cycle +
                         tuning::kSoftmaxCycles / double(kernels_.single->gemm.lanes);
    const double reading = double(depth_ * size_of(key_type_) + value_depth_ * size_of(value_type_));
    return std::max(double(rows) * score * (causal_ ? 0.5 : 1), is_in_place_ ? reading / tuning::kBytesPerCycle : 0);
  }

  // The split's row parts then stand for the parts of the keys.
  void divide_keys(Index rows, Index units) {
    const Index parts = causal_ ? 1 : within(keys_ / tuning::kMinPartKeys, 1, ceil_div(tuning::kInPlaceTasks, units));
    parts_ = KeyParts(parts, units * rows, value_depth_, needs);
    split_ = {rows, units, parts, units};
    const Index row_bytes = greater(depth_ * size_of(key_type_), value_depth_ * size_of(value_type_));
    const Index fitting = round_down(tuning::in_place_block_bytes(kernels_.caches) / row_bytes, kPanel);
    const Index longest = length(parts_.keys_of(0, keys_));
    key_block_ = round_up(even_block(longest, within(fitting, tuning::kInPlaceKeys, tuning::kAttentionKeys)), kPanel);
    task_rows_ = strip_rows_ = rows;
  }

  void divide_rows(Index rows, Index units) {
    const Index threads = needs.threads, float_bytes = sizeof(float);
    split_ = split_work(rows, units, tuning::kAttentionRows, threads, {tuning::kAttentionPackingRows, 0});
    // A causal task's work grows with its rows' positions, so threads need several each to come out even.
    if (causal_ && threads > 1) {
      const Index parts =
          lesser(ceil_div(threads * tuning::kTasksPerThread, units), rows / tuning::kAttentionStripRows);
      split_.row_parts = greater(split_.row_parts, parts);
    }
    split_.unit_parts = units;
    task_rows_ = ceil_div(rows, split_.row_parts);
    const Index fitting = tuning::gemm_block_bytes(kernels_.caches) / ((depth_ + value_depth_) * float_bytes);
    const Index most_keys =
        within(round_down(fitting, tuning::kMinBlockColumns), tuning::kMinBlockColumns, tuning::kAttentionKeys);
    key_block_ = round_up(even_block(keys_, most_keys), tuning::kMinBlockColumns);
    const Index fitting_rows = tuning::gemm_rows_bytes(kernels_.caches) / (key_block_ * float_bytes);
    strip_rows_ = within(round_down(fitting_rows, kTileRows), tuning::kAttentionStripRows, kMaxStripRows);
  }

  void lay_out_scratch() {
    keeps_sums_ = keys_ > key_block_;
    const Index strip = lesser(task_rows_, strip_rows_), kept = keeps_sums_ ? task_rows_ : strip;
    const Index float_bytes = sizeof(float);
    Offsets own;
    if (is_in_place_) {
      queries_ = own.take(strip * round_up(depth_, kQueryPadding) * float_bytes);
    } else {
      key_panels_ = own.take(panels(depth_, key_block_).bytes());
      value_panels_ = own.take(panels(key_block_, value_depth_).bytes());
    }
    scores_ = own.take(strip * key_block_ * float_bytes);
    sums_ = own.take(kept * value_depth_ * float_bytes);
    softmaxes_ = own.take(kept * sizeof(RunningSoftmax));
    masks_ = own.take(gathers_mask() ? strip * key_block_ * size_of(gathered_mask_type()) : 0);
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
        : op_(op),
          kernels_(kernels_for<AttentionKernels>(op.kernels_.vectors)),
          in_place_(kernels_for<InPlaceKernels>(op.kernels_.vectors)),
          scratch_(scratch),
          shared_(operands.shared),
          first_row_(unit * op.split_.rows) {
      const Index batch = unit * op.group_ / op.heads_, head = unit * op.group_ % op.heads_;
      const auto matrix = [&](std::byte* data, DType type, const Heads& tensor) {
        return Matrix{data + tensor.offset(batch, head) * size_of(type), type, tensor.row_stride, tensor.column_stride};
      };
      query_ = query + op.query_.offset(batch, head) * size_of(op.query_type_);
      key_ = matrix(operands[op.key_slot_], op.key_type_, op.key_);
      value_ = matrix(operands[op.value_slot_], op.value_type_, op.value_);
      mask_ = op.has_mask() ? operands[op.mask_slot_] + op.mask_.offset(batch, head) * op.mask_size_ : nullptr;
      output_ = operands.output + op.output_.offset(batch, head) * size_of(op.type);
    }

    void run(Range rows, Index part) {
      part_ = part;
      keys_ = op_.parts_.keys_of(part, op_.keys_);
      if (op_.keys_ == 0)
        return for_each_row(rows, [&](Index, Index query, Index head) {
          const Index size = size_of(op_.type);
          std::memset(output_ + (query * op_.output_.row_stride + head * op_.output_.head_stride) * size, 0,
                      op_.value_depth_ * size);
        });
      if (op_.is_in_place_) arrange_queries(rows);
      attend_to_all(rows);
      if (are_sums_finite_ || op_.is_half()) return;
      // Huge values may have overflowed. They cannot under weights that add up to no more than a half.
      shrink_ = std::ldexp(1.f, -(kWeightBits + std::ilogb(double(op_.keys_)) + 2));
      attend_to_all(rows);
    }

    void merge_parts() const {
      const Range rows{0, op_.split_.rows};
      std::byte* outputs[kMaxStripRows];
      point_at_rows(rows, output_, op_.output_, size_of(op_.type), outputs);
      for (Index i = 0; i < rows.end; ++i) {
        const Matrix output{outputs[i], op_.type, op_.value_depth_, 1};
        const Matrix merged = float32_place(output, op_.value_depth_, scratch_ + op_.sums_);
        op_.parts_.merge(in_place_, shared_, first_row_ + i, op_.zeroes_masked_rows_, floats_at(merged.data, 0));
        round_rows(op_.kernels_, merged, output, 1, op_.value_depth_);
      }
    }

   private:
    void attend_to_all(Range rows) {
      for (Index first = keys_.begin; first < keys_seen(rows); first += op_.key_block_) {
        const Range block{first, lesser(keys_seen(rows), first + op_.key_block_)};
        if (!op_.is_in_place_) pack(block);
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
      return op_.causal_ ? lesser(keys_.end, (rows.end - 1) / op_.group_ + 1) : keys_.end;
    }

    void pack_matrix(const Matrix& matrix, Index rows, Index columns, Index place) const {
      const PanelLayout layout = op_.panels(rows, columns);
      for (Index panel = 0; panel < layout.panels(); ++panel)
        pack_panel(op_.kernels_, {matrix, rows}, layout, panel, scratch_ + place);
    }

    void pack(Range keys) const {
      const Matrix key = offset(key_, keys.begin, 0), value = offset(value_, keys.begin, 0);
      pack_matrix({key.data, key.type, key.column_stride, key.row_stride}, op_.depth_, length(keys), op_.key_panels_);
      if (value.type == DType::kFloat32 && value.column_stride == 1 && !op_.is_reduced()) {
        kernels_.pack_values(floats_at(value.data, 0), value.row_stride, length(keys), op_.value_depth_,
                             buffer_at<float>(scratch_, op_.value_panels_));
      } else {
        pack_matrix(value, length(keys), op_.value_depth_, op_.value_panels_);
      }
    }

    void arrange_queries(Range rows) const {
      const Index stride = round_up(op_.depth_, kQueryPadding);
      float* arranged = buffer_at<float>(scratch_, op_.queries_);
      if (stride != op_.depth_) std::fill_n(arranged, length(rows) * stride, 0.f);
      std::byte* queries[kMaxStripRows];
      point_at_rows(rows, query_, op_.query_, size_of(op_.query_type_), queries);
      for (Index i = 0; i < length(rows); ++i) {
        op_.kernels_.movement->copy({queries[i], op_.query_type_, 0, op_.query_.column_stride},
                                    {reinterpret_cast<std::byte*>(arranged + i * stride), DType::kFloat32, 0, 1}, 1,
                                    op_.depth_);
      }
      in_place_.arrange(arranged, length(rows) * stride, op_.key_type_);
    }

    std::byte* gathered_mask(Index place, std::byte* mask, Index keys) const {
      const DType type = op_.gathered_mask_type();
      std::byte* gathered = scratch_ + op_.masks_ + place * op_.key_block_ * size_of(type);
      op_.kernels_.movement->copy({mask, is_8bit(type) ? type : op_.mask_type_, 0, op_.mask_.column_stride},
                                  {gathered, type, 0, 1}, 1, keys);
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

    // Returns how many of the keys, from the first, have to be read. That is at least one.
    Index describe_scores(Range strip, Range keys, ScoreRow* rows) const {
      std::byte* masks[kMaxStripRows];
      const Index size = op_.mask_size_, count = length(strip);
      if (mask_) point_at_rows(strip, mask_ + keys.begin * op_.mask_.column_stride * size, op_.mask_, size, masks);
      for (Index i = 0; op_.gathers_mask() && i < count; ++i) masks[i] = gathered_mask(i, masks[i], length(keys));
      Index read = length(keys);
      if (op_.skips_hidden_keys()) {
        read = 1;
        for (Index i = count - 1; i >= 0 && read < length(keys); --i)
          read = end_of_visible(masks[i], {read, length(keys)}, op_.true_hides_);
      }
      for_each_row(strip, [&, has_mask = bool(mask_), causal = op_.causal_](Index i, Index query, Index) {
        rows[i] = {has_mask ? masks[i] : nullptr, causal ? within(query + 1 - keys.begin, 0, read) : read};
      });
      return read;
    }

    // The products are so small that cutting them into blocks would take a tenth of their time.
    void take_product(const std::optional<MixedGemm>& reduced, const GemmArgs& args) const {
      if (reduced) return reduced->run(args, {}, 0, scratch_ + op_.product_);
      const GemmKernel& gemm = op_.kernels_.single->gemm;
      args.depth > 0 && args.depth <= gemm.max_depth ? gemm.multiply(args) : multiply(op_.kernels_, gemm, args, {});
    }

    // Memory stays busy if the values arrive while the keys are scored, and the next keys while the values are mixed.
    CachedRows cached(const Matrix& all, Range keys, Index depth, const Matrix& next, Index next_key) const {
      const auto address = [](const Matrix& rows, Index key) {
        return reinterpret_cast<intptr_t>(rows.data) + key * rows.row_stride * size_of(rows.type);
      };
      const bool lie_alike = key_.row_stride == value_.row_stride && key_.type == value_.type;
      const Index ahead = (lie_alike ? address(next, next_key) : address(all, keys.end)) - address(all, keys.begin);
      return {offset(all, keys.begin, 0).data, all.type, all.row_stride, length(keys), depth, ahead};
    }

    GemmArgs on_panels(const void* const* rows, Index count, Index place, Index packed_depth) const {
      GemmArgs args{};
      args.a = rows;
      args.rows = count;
      args.segments = 1;
      args.b = scratch_ + place;
      args.b_row_stride = kPanel;
      args.panel_stride = op_.padded(packed_depth) * kPanel;
      args.clamp = kNoClamp;
      return args;
    }

    void score(Range strip, Range keys, float* scores, Index stride) const {
      if (op_.is_in_place_) {
        return in_place_.score(buffer_at<float>(scratch_, op_.queries_), length(strip),
                               cached(key_, keys, op_.depth_, value_, keys.begin), scores, stride);
      }
      const void* queries[kMaxStripRows];
      point_at_rows(strip, query_, op_.query_, size_of(op_.query_type_), queries);
      GemmArgs args = on_panels(queries, length(strip), op_.key_panels_, op_.depth_);
      // Whole vectors are faster to write, and the panels are padded.
      args.columns = round_up(length(keys), op_.gemm().lanes);
      args.depth = op_.depth_;
      args.c = scores;
      args.c_stride = stride;
      take_product(op_.scoring_, args);
    }

    // Of the weights that `weigh` has left.
    void mix(const WeighArgs& weighed, Range keys, Index packed_keys, float* sums) const {
      const Index stride = weighed.stride;
      if (op_.is_in_place_) {
        return in_place_.mix(weighed.products, stride, weighed.rows,
                             cached(value_, keys, op_.value_depth_, key_, keys.end), sums, weighed.sums);
      }
      const void* weights[kMaxStripRows];
      for (Index i = 0; i < weighed.rows; ++i)
        weights[i] = weighed.halves ? static_cast<void*>(weighed.halves + i * stride) : weighed.products + i * stride;
      GemmArgs args = on_panels(weights, weighed.rows, op_.value_panels_, packed_keys);
      args.columns = args.c_stride = args.addend_stride = op_.value_depth_;
      args.depth = length(keys);
      args.c = sums;
      args.addend = weighed.sums;
      take_product(op_.mixing_, args);
    }

    // `kept` is the strip's first row among the sums and softmaxes.
    void attend(Range strip, Range block, Index packed_keys, Index kept) {
      const AttentionOp& op = op_;
      ScoreRow score_rows[kMaxStripRows];
      const Range keys{block.begin, block.begin + describe_scores(strip, block, score_rows)};
      const Index stride = round_up(length(keys), kPanel);
      float *scores = buffer_at<float>(scratch_, op.scores_),
            *sums = buffer_at<float>(scratch_, op.sums_) + kept * op.value_depth_;
      RunningSoftmax* softmaxes = buffer_at<RunningSoftmax>(scratch_, op.softmaxes_) + kept;
      score(strip, keys, scores, stride);
      const WeighArgs weighing{.products = scores,
                               .stride = stride,
                               .rows = length(strip),
                               .keys = length(keys),
                               .score_rows = score_rows,
                               .scale = op.scale_,
                               .fill = op.fill_,
                               .mask_is_bool = op.mask_type_ == DType::kBool,
                               .true_hides = op.true_hides_,
                               .softmaxes = softmaxes,
                               .sums = keys.begin > keys_.begin ? sums : nullptr,
                               .sums_stride = op.value_depth_,
                               .sums_columns = op.value_depth_,
                               .halves = op.is_half() ? buffer_at<uint16_t>(scratch_, op.halves_) : nullptr};
      kernels_.weigh(weighing);
      if (shrink_ != 1)
        Epilogue{.alpha = shrink_}.apply(
            op.kernels_, {scratch_ + op.scores_, DType::kFloat32, stride, length(strip), length(keys), 0});
      mix(weighing, keys, packed_keys, sums);

      if (block.end < keys_seen(strip)) return;
      const bool is_part = op.parts_.count() > 1;
      for (Index i = 0; is_part && i < length(strip); ++i)
        op.parts_.softmaxes(shared_, first_row_ + i)[part_] = softmaxes[i];
      for (Index i = 0; shrink_ != 1 && i < length(strip); ++i) softmaxes[i].total *= shrink_;
      if (op.is_half()) flag_coarse_scores({softmaxes, size_t(length(strip))});
      is_part ? write_part(length(strip), sums, softmaxes) : write_outputs(strip, sums, softmaxes);
    }

    void write_part(Index rows, const float* sums, const RunningSoftmax* softmaxes) {
      float* outputs[kMaxStripRows];
      for (Index i = 0; i < rows; ++i) outputs[i] = op_.parts_.output(shared_, first_row_ + i, part_);
      are_sums_finite_ &= kernels_.write_rows(sums, softmaxes, rows, op_.value_depth_, true, outputs);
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
    const InPlaceKernels& in_place_;
    std::byte *scratch_, *shared_;
    Index first_row_;  // Among those of all units.
    Index part_ = 0;
    Range keys_ = {};  // That part's.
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
  DType mask_type_;
  Index mask_size_;
  float scale_, fill_;
  bool causal_, true_hides_, zeroes_masked_rows_;
  Heads query_, key_, value_, mask_, output_;
  Index heads_, group_, keys_, depth_, value_depth_, key_block_, task_rows_, strip_rows_;
  bool is_in_place_ = false;
  KeyParts parts_;
  bool keeps_sums_;  // From one block of keys to the next.
  // In a thread's scratch.
  Index queries_, key_panels_, value_panels_, scores_, sums_, softmaxes_, masks_, halves_, product_;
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
// depth. `precision` is the code of a type in which both products may be taken. Otherwise all is computed in float32,
// whatever the tensors' float type.
const Operator operators::attention{
    "_attention(Tensor query, Tensor key, Tensor value, Tensor? mask, float scale, float fill, bool causal=False, "
    "bool true_hides=False, bool zeroes_masked_rows=True, bool scales_by_depth=False, int precision=6) -> Tensor",
    make};

}  // namespace armops
