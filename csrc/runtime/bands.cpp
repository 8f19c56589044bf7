#include "runtime/bands.h"

#include <algorithm>
#include <cmath>

namespace armops {
namespace {

Range rows_read(const Axis& axis, Range outputs) {
  return {within(axis.start(outputs.begin), 0, axis.input),
          within(axis.start(outputs.end - 1) + axis.span(), 0, axis.input)};
}

// How many outputs can be made from the first `inputs` rows.
Index rows_ready(const Axis& axis, Index inputs) {
  if (inputs == axis.input) return axis.output;
  const Index room = inputs + axis.padding - axis.span();
  return room < 0 ? 0 : lesser(axis.output, room / axis.stride + 1);
}

}  // namespace

Run::Access Run::touch(const Value& value, const Locality& locality, const Value& output, bool is_first_operand) {
  const Index dim = locality.dim, rows = locality.rows.output;
  Access access{&value, -1, {}, false};
  if (value.sizes.size() == output.sizes.size()) {
    if (value.sizes[dim] == rows) access.rows = Axis{rows, rows};
    if (is_first_operand && value.sizes[dim] == locality.rows.input) access.rows = locality.rows;
    access.has_batch = dim > 0 && value.sizes[0] == output.sizes[0];
  }
  if (setting_.is_constant(value.place.buffer) && !access.rows) {
    weight_bytes_ += value.bytes();
    return access;
  }
  const auto is_its = [&](const Image& image) { return image.buffer == value.place.buffer; };
  access.image = std::find_if(images_.begin(), images_.end(), is_its) - images_.begin();
  if (access.image == Index(images_.size())) images_.push_back({value.place.buffer});
  Image& image = images_[access.image];
  image.bytes = greater(image.bytes, value.bytes());
  if (!image.rows && access.rows) {
    image.rows = value.sizes[dim];
    image.row_elements = value.place.strides[dim];
    image.element_size = stored_size_of(value.type);
  }
  image.lies_by_rows &= lies_by_rows(access, dim);
  return access;
}

// Whether its buffer is a stack of images, each a stack of rows, and it keeps each of its rows within one of those.
bool Run::lies_by_rows(const Access& access, Index dim) const {
  const Value& value = *access.value;
  const Image& image = images_[access.image];
  const Dims& strides = value.place.strides;
  if (!access.rows || value.sizes[dim] != image.rows || strides[dim] != image.row_elements) return false;
  if (batch_ > 1 && (!access.has_batch || strides[0] != image.rows * image.row_elements)) return false;
  Index last = value.place.offset;
  for (Index other = 1; other < value.sizes.size(); ++other)
    last += other == dim ? 0 : (value.sizes[other] - 1) * strides[other];
  return last < image.row_elements;
}

bool Run::extend() {
  const Step& step = graph_.steps[first_ + Index(members_.size())];
  const std::optional<Locality> locality = step.op->locality();
  if (!locality) return false;
  const Index batch = locality->dim ? step.output.sizes[0] : 1;
  if (!members_.empty() && batch != batch_) return false;
  batch_ = batch;

  const Index weights_before = weight_bytes_, threads = setting_.context.threads;
  Member member{&step, *locality, {}, {}};
  Index image_bytes = step.output.bytes();
  for (const Value& operand : step.operands) {
    const Access& read = member.reads.emplace_back(touch(operand, *locality, step.output, member.reads.empty()));
    if (read.image < 0) continue;
    Image& image = images_[read.image];
    image_bytes += operand.bytes();
    if (!image.is_written) continue;
    image.passed_bytes = greater(image.passed_bytes, operand.bytes());
    if (read.rows)
      overlap_bytes_ +=
          greater(0, read.rows->span() - read.rows->stride) * operand.bytes() / (batch * read.rows->input);
  }
  member.write = touch(step.output, *locality, step.output, false);
  Image& written = images_[member.write.image];
  written.is_written = true;
  const double resident =
      double(image_bytes + threads * (weight_bytes_ - weights_before + step.op->needs.thread_bytes));
  written.unbanded_misses = std::max(written.unbanded_misses, misses(resident));
  if (members_.empty() && written.unbanded_misses == 0) return false;

  scratch_bytes_ = greater(scratch_bytes_, step.op->needs.thread_bytes);
  max_bands_ = lesser(max_bands_, greater(1, locality->rows.output / (locality->min_rows * threads)));
  members_.push_back(std::move(member));
  return std::all_of(images_.begin(), images_.end(),
                     [](const Image& image) { return image.lies_by_rows || !image.passed_bytes; });
}

bool Run::is_private(const Image& image) const {
  const Range use = uses_[image.buffer];
  return image.passed_bytes && use.begin >= first_ && use.end <= first_ + Index(members_.size());
}

double Run::misses(double resident_bytes) const {
  const double share = resident_bytes / double(setting_.context.kernels.caches.l2 * setting_.context.threads);
  return std::clamp((share - tuning::kFittingShare) / (tuning::kThrashingShare - tuning::kFittingShare), 0., 1.);
}

double Run::resident_bytes(Cuts cuts) const {
  double bytes = 0;
  for (const Image& image : images_) bytes += double(image.bytes);
  return bytes * double(cuts.images) / double(batch_ * cuts.bands) + double(cuts.bands > 1 ? overlap_bytes_ : 0) +
         double(setting_.context.threads * (weight_bytes_ + scratch_bytes_));
}

// The fewest that fit. Where the weights leave no room, they stream past bands that take half of the cache.
Run::Cuts Run::choose_cuts() const {
  const double cache = tuning::kFittingShare * double(setting_.context.kernels.caches.l2 * setting_.context.threads);
  const double fixed = double(setting_.context.threads * (weight_bytes_ + scratch_bytes_));
  const double limit = fixed + std::max(cache - fixed, cache / 2);
  if (resident_bytes({1, 1}) <= limit) {
    return {even_block(batch_, largest(1, batch_, [&](Index images) { return resident_bytes({images, 1}) <= limit; })),
            1};
  }
  const Index too_few = largest(1, max_bands_, [&](Index bands) { return resident_bytes({1, bands}) > limit; });
  return {1, lesser(too_few + 1, max_bands_)};
}

double Run::saved_cycles() const {
  const Cuts cuts = choose_cuts();
  const double banded_misses = misses(resident_bytes(cuts)),
               repeats = double(ceil_div(batch_, cuts.images) * cuts.bands - 1);
  if (repeats == 0) return 0;
  double bytes = -repeats * double(weight_bytes_) * banded_misses;
  for (const Image& image : images_) {
    // A window is not even written to memory.
    bytes += double(image.passed_bytes * (is_private(image) ? 2 : 1)) * (image.unbanded_misses - banded_misses);
  }
  return bytes / tuning::kBytesPerCycle - repeats * double(members_.size()) * tuning::kBandStepCycles;
}

// Each step goes as far as the rows that it reads allow. One that reads none of the run's sets the pace.
std::vector<std::vector<Run::Turn>> Run::take_turns(Index bands) const {
  std::vector<std::vector<Turn>> turns;
  std::vector<Index> done(members_.size());
  for (bool finished = false; !finished;) {
    std::vector<Turn>& band = turns.emplace_back();
    finished = true;
    for (size_t i = 0; i < members_.size(); ++i) {
      const Index height = members_[i].locality.rows.output, step = members_[i].locality.row_step;
      Index end = lesser(height, round_up(ceil_div(height * Index(turns.size()), bands), step));
      end = lesser(end, done[i] + round_up(ceil_div(height, bands), step) + step);
      for (const Access& read : members_[i].reads) {
        for (size_t writer = 0; writer < i; ++writer) {
          if (members_[writer].write.image == read.image) end = lesser(end, rows_ready(*read.rows, done[writer]));
        }
      }
      if (end < height) end = round_down(end, step);
      if (end > done[i]) band.push_back({Index(i), {done[i], end}});
      done[i] = greater(done[i], end);
      finished &= done[i] == height;
    }
  }
  return turns;
}

// Turns a run's bands into tasks, and keeps track of the rows that each window holds.
class Run::Emitter {
 public:
  Emitter(const Run& run, Schedule& schedule) : run_(run), schedule_(schedule), made_(run.members_.size()) {}

  bool add_group(Range images, const std::vector<std::vector<Turn>>& bands) {
    images_ = images;
    windows_.assign(run_.images_.size(), {});
    done_.assign(run_.members_.size(), 0);
    for (const std::vector<Turn>& band : bands) {
      slide_windows();
      for (const Turn& turn : band) {
        if (!add_turn(turn)) return false;
      }
    }
    return true;
  }

  void shrink_buffers() const {
    for (size_t i = 0; i < run_.images_.size(); ++i) {
      if (run_.is_private(run_.images_[i])) schedule_.buffer_bytes[run_.images_[i].buffer] = window_bytes_[i];
    }
  }

 private:
  struct Made {
    Index images, inputs, outputs, padding;
    const Band* band;
  };

  // Drops the rows that no step will touch again.
  void slide_windows() {
    for (size_t i = 0; i < windows_.size(); ++i) {
      const Image& image = run_.images_[i];
      Range& window = windows_[i];
      if (!run_.is_private(image)) continue;
      Index first = window.end;
      for (size_t m = 0; m < done_.size(); ++m) {
        const Member& member = run_.members_[m];
        if (done_[m] == member.locality.rows.output) continue;
        if (member.write.image == Index(i)) first = lesser(first, done_[m]);
        for (const Access& read : member.reads) {
          if (read.image == Index(i)) first = lesser(first, greater(0, read.rows->start(done_[m])));
        }
      }
      const Index row_bytes = image.row_elements * image.element_size;
      if (first > window.begin && first < window.end) {
        const Address kept{image.buffer, (first - window.begin) * row_bytes};
        schedule_.add(*run_.members_[0].step, nullptr, {&kept, 1}, {image.buffer, 0}, (window.end - first) * row_bytes);
      }
      window.begin = greater(window.begin, first);
    }
  }

  Value part_of(const Access& access, Index dim, Range outputs) const {
    Value part = *access.value;
    Place& place = part.place;
    const bool is_window = access.image >= 0 && run_.is_private(run_.images_[access.image]);
    if (access.has_batch) {
      part.sizes[0] = length(images_);
      if (!is_window) place.offset += images_.begin * place.strides[0];
    }
    if (access.rows) {
      const Range rows = rows_read(*access.rows, outputs);
      part.sizes[dim] = length(rows);
      if (length(rows))
        place.offset += (rows.begin - (is_window ? windows_[access.image].begin : 0)) * place.strides[dim];
    }
    return part;
  }

  bool add_turn(const Turn& turn) {
    const Member& member = run_.members_[turn.member];
    const Index dim = member.locality.dim, written = member.write.image;
    std::vector<Value> operands;
    std::vector<Address> addresses;
    for (const Access& read : member.reads)
      addresses.push_back(address_of(operands.emplace_back(part_of(read, dim, turn.rows))));
    const Value output = part_of(member.write, dim, turn.rows);
    const Band* band = band_for(turn, operands, output);
    if (!band) return false;
    schedule_.add(*member.step, band->op.get(), addresses, address_of(output));
    schedule_.tasks.back().band = &band->operands;

    done_[turn.member] = turn.rows.end;
    const Image& image = run_.images_[written];
    Range& window = windows_[written];
    window.end = greater(window.end, turn.rows.end);
    window_bytes_[written] =
        greater(window_bytes_[written], length(images_) * length(window) * image.row_elements * image.element_size);
    return true;
  }

  // Most of a step's bands have one shape, and share an op.
  const Band* band_for(const Turn& turn, const std::vector<Value>& operands, const Value& output) {
    const Member& member = run_.members_[turn.member];
    Locality band = member.locality;
    const Range read = rows_read(band.rows, turn.rows);
    band.rows.padding = read.begin - band.rows.start(turn.rows.begin);
    band.rows.input = length(read);
    band.rows.output = length(turn.rows);
    for (const Made& made : made_[turn.member]) {
      if (made.images == length(images_) && made.inputs == band.rows.input && made.outputs == band.rows.output &&
          made.padding == band.rows.padding)
        return made.band;
    }
    std::unique_ptr<Op> op = run_.setting_.make_op(*member.step->node, operands, output.place.strides, band);
    const bool fits = std::equal(op->sizes.begin(), op->sizes.end(), output.sizes.begin(), output.sizes.end()) &&
                      has_strides(op->sizes, op->strides, output.place.strides);
    if (!fits) return nullptr;
    const Band* kept = schedule_.bands.emplace_back(new Band{std::move(op), operands}).get();
    made_[turn.member].push_back({length(images_), band.rows.input, band.rows.output, band.rows.padding, kept});
    return kept;
  }

  const Run& run_;
  Schedule& schedule_;
  std::vector<std::vector<Made>> made_;
  std::vector<Index> window_bytes_ = std::vector<Index>(run_.images_.size());
  // For the group of images at hand.
  Range images_;
  std::vector<Range> windows_;
  std::vector<Index> done_;
};

bool Run::add_bands(Schedule& schedule) const {
  const Cuts cuts = choose_cuts();
  const std::vector<std::vector<Turn>> bands = take_turns(cuts.bands);
  const size_t tasks_before = schedule.tasks.size();
  Emitter emitter(*this, schedule);
  for (Index image = 0; image < batch_; image += cuts.images) {
    if (emitter.add_group({image, lesser(batch_, image + cuts.images)}, bands)) continue;
    schedule.tasks.resize(tasks_before);
    return false;
  }
  emitter.shrink_buffers();
  return true;
}

}  // namespace armops
