// Gathers the overflows and underflows of one op. Each core keeps its own sticky flags, which cost nothing to set.
#pragma once

#include <atomic>
#include <cfenv>

namespace armops {

class FloatFlags {
 public:
  // Adds what the calling thread raises during its life, and then gives that thread its earlier flags back.
  // With null it does nothing.
  class Watch {
   public:
    explicit Watch(FloatFlags* flags) : flags_(flags) {
      if (flags_) start();
    }
    Watch(const Watch&) = delete;
    ~Watch() {
      if (flags_) stop();
    }

   private:
    void start();
    void stop();

    FloatFlags* const flags_;
    std::fexcept_t earlier_;
  };

  bool overflowed() const { return raised_.load(std::memory_order_relaxed) & FE_OVERFLOW; }
  bool underflowed() const { return raised_.load(std::memory_order_relaxed) & FE_UNDERFLOW; }

 private:
  std::atomic<int> raised_ = 0;
};

}  // namespace armops
