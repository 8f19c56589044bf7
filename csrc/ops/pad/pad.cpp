// The output is cut into boxes, each of which is one strided copy: of the input, perhaps reversed or repeated, or of
// the constant.
#include "ops/checks.h"
#include "ops/copy/boxes.h"
#include "ops/list.h"

namespace armops {
namespace {

// Saved programs hold these numbers: only append. torch_armops/_rewrite/lowering/pad.py has the same list.
enum class Mode { kConstant, kReflect, kReplicate, kCircular, kCount };

struct Request {
  Tensor input;
  Integers pad;
  Index mode;
  double value;
};

class PadOp final : public Op {
 public:
  PadOp(const Request& r, const Context& context)
      : slot_(r.input.slot),
        isa_(context.kernels.single->gemm.isa),
        mode_(Mode(r.mode)),
        pads_with_zero_(r.value == 0) {
    const Tensor& input = r.input;
    type = input.type;
    require(is_float(type), "input is ", type, "; it must be float32, float16 or bfloat16");
    check_range("mode", r.mode, 0, Index(Mode::kCount) - 1);
    const Index padded = Index(r.pad.size()) / 2,
                limit = mode_ == Mode::kConstant ? input.rank() : lesser(input.rank(), 3);
    require(r.pad.size() % 2 == 0 && padded >= 1 && padded <= limit, "pad is ", r.pad, "; it must have 1 to ", limit,
            " pairs");
    checked_product("input", input.sizes);
    sizes = input.sizes;
    for (Index dim = 0; dim < input.rank(); ++dim) {
      const Index pair = input.rank() - 1 - dim;
      runs_.push_back(pair < padded ? cut(sizes[dim], r.pad[2 * pair], r.pad[2 * pair + 1])
                                    : std::vector<Run>{{0, sizes[dim], 0, 1}});
      if (pair < padded) sizes[dim] += r.pad[2 * pair] + r.pad[2 * pair + 1];
    }
    checked_product("the output", sizes);
    strides = context.wanted_strides.empty() ? strides_in_order(sizes, memory_order(input.sizes, input.strides))
                                             : Dims(context.wanted_strides);
    if (is_empty()) return;
    float value = float(r.value);
    context.kernels.movement->copy({reinterpret_cast<std::byte*>(&value), DType::kFloat32, 1, 1}, {value_, type, 1, 1},
                                   1, 1);
    add_boxes(context, 0, sizes, input.strides, 0, 0);
    needs.threads = boxes_.threads(context);
  }

  Summary summary() const override { return boxes_.summary(isa_, needs.threads); }

  // Any other constant might not survive rounding.
  Storage storage() const override { return {.moves = pads_with_zero_ || mode_ != Mode::kConstant}; }

  void run(const Operands& operands, const Team& team) const override { boxes_.run(operands, team, value_); }

 private:
  // Outputs from `to` on read the inputs `from`, `from + step` and so on.
  struct Run {
    Index to, count, from, step;
    bool is_constant = false;
  };

  // A negative amount crops. As in torch, a reflection sees what is cropped from the other side, and a circle does not.
  std::vector<Run> cut(Index size, Index before, Index after) const {
    const bool wraps = mode_ == Mode::kCircular, crops_first = wraps || mode_ == Mode::kConstant;
    for (const Index amount : {before, after}) check_range("an amount of pad", amount, -kMaxSetting);
    const Range kept{greater(0, -before), size + lesser(0, after)};
    const Index output = size + before + after;
    require(crops_first ? length(kept) >= 0 : size > 0 && output >= 0, "pad has ", before, " and ", after,
            " for a size of ", size, "; it must leave something to pad");
    if (wraps || mode_ == Mode::kReflect)
      check_range("an amount of pad", greater(before, after), -kMaxSetting, wraps ? length(kept) : size - 1);
    const Index begin = within(before, 0, output), end = within(before + size, 0, output);
    const Index beyond = end - before - size;  // How far past the input the last run starts.
    const Run middle{begin, end - begin, begin - before, 1};
    if (wraps) return {{0, begin, kept.end - begin, 1}, middle, {end, output - end, kept.begin, 1}};
    if (mode_ == Mode::kReflect) return {{0, begin, before, -1}, middle, {end, output - end, size - 2 - beyond, -1}};
    const bool is_constant = mode_ == Mode::kConstant;
    return {{0, begin, 0, 0, is_constant}, middle, {end, output - end, size - 1, 0, is_constant}};
  }

  // Cuts a box along `dim` and every later dimension.
  void add_boxes(const Context& context, Index dim, Dims box, Dims from_strides, Index from, Index to) {
    if (dim == sizes.size())
      return boxes_.add(context, {true, nullptr, type, box, from_strides, slot_}, from, strides, to);
    const Index stride = from_strides[dim];
    for (const Run& run : runs_[dim]) {
      if (run.count == 0) continue;
      box[dim] = run.count, from_strides[dim] = run.step * stride;
      const Index start = to + run.to * strides[dim];
      if (run.is_constant) {
        boxes_.add(context, {true, nullptr, type, box, std::vector<Index>(sizes.size()), kNoSlot}, 0, strides, start);
      } else {
        add_boxes(context, dim + 1, box, from_strides, from + run.from * stride, start);
      }
    }
  }

  Slot slot_;
  const char* isa_;
  Mode mode_;
  bool pads_with_zero_;
  alignas(float) std::byte value_[sizeof(float)] = {};
  std::vector<std::vector<Run>> runs_;
  Boxes boxes_;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<PadOp>(Request{a.tensor(), a.integers(), a.integer(), a.real()}, context);
}

}  // namespace

// torch's pad: the amounts come in pairs, from the last dimension.
const Operator operators::pad{"_pad(Tensor input, SymInt[] pad, int mode, float value=0.) -> Tensor", make};

}  // namespace armops
