// A layer's possible forms, in the order of their estimated costs.
#pragma once

#include "ops/convolution/form.h"

namespace armops {

class Ranking {
 public:
  // Of equal costs, the first to be added leads.
  void add(Form form, double cycles) {
    Index place = count_++;
    for (; place > 0 && cycles < entries_[place - 1].cycles; --place) entries_[place] = entries_[place - 1];
    entries_[place] = {form, cycles};
  }
  bool empty() const { return count_ == 0; }

  // Past the last form that is worth timing, gives that one. Only a stopwatch can prefer any but the first.
  Form at(Index place) const {
    place = lesser(place, count_ - 1);
    while (place > 0 && entries_[place].cycles >= tuning::kEstimateError * entries_[0].cycles) --place;
    Form form = entries_[place].form;
    form.timed = place > 0 && form.kind == Form::kWinograd;
    return form;
  }

 private:
  struct Entry {
    Form form;
    double cycles;
  };

  Entry entries_[2 * kWinogradTileCount + 2];  // Each tile stored and transient, and direct in two types.
  Index count_ = 0;
};

}  // namespace armops
