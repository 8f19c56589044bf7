// Crews, our own pool, and the choices that count threads.
#include <algorithm>
#include <thread>

#include "core/team.h"
#include "cpu/own_threads.h"
#include "harness.h"
#include "invoke.h"
#include "ops/product/blas.h"

namespace armops::test {
namespace {

// A thread that never slept, or was never woken, would hang the test.
template <class Condition>
void await(const Condition& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

// Each job reads what the one before wrote, in plain memory, so that ThreadSanitizer sees any missing order.
const Suite kCrew("crew", [] {
  const Index threads = size_up_to(4, 64), jobs = between(1, 20), tasks = between(1, 50), workers = between(1, threads);
  std::vector<Index> counts[2] = {std::vector<Index>(tasks), std::vector<Index>(tasks)};
  Crew::gather(threads, one_of({launch_in_turn, launch_threads, launch_on_own_threads}), [&](Crew& crew) {
    for (Index job = 0; job < jobs; ++job) {
      Team{job % 2 ? workers : threads, nullptr, nullptr, 0, &crew}.run(tasks, [&](Index task, std::byte*) {
        counts[(job + 1) % 2][task] = counts[job % 2][(task + 1) % tasks] + 1;
        if (task % 8 == 0) std::this_thread::yield();
      });
    }
  });
  require(std::count(counts[jobs % 2].begin(), counts[jobs % 2].end(), jobs) == tasks,
          "some task was lost, or ran too early");
});

const Suite kSleep(
    "sleep",
    [] {
      constexpr Index kThreads = 3;
      Crew::gather(kThreads, launch_threads, [&](Crew& crew) {
        const std::thread::id leader = std::this_thread::get_id();
        for (const Index workers : {2, 3, 2}) {
          await([&] { return crew.sleepers() == kThreads - 1; });
          std::atomic<Index> begun = 0, finished = 0;
          Team{workers, nullptr, nullptr, 0, &crew}.run(workers, [&](Index, std::byte*) {
            ++begun;
            await([&] { return begun == workers; });
            // The last to begin outlasts everyone else's patience, the leader's included.
            if (std::this_thread::get_id() != leader && ++finished == workers - 1)
              await([&] { return crew.sleepers() == kThreads - 1; });
          });
        }
        await([&] { return crew.sleepers() == kThreads - 1; });  // The dismissal must wake them too.
      });
    },
    Suite::kOnce);

const Suite kOwnThreads("own_threads", [] {
  const Index workers = between(2, 6), tasks = between(workers, 40), callers = between(1, 3);
  std::atomic<Index> wrong = 0;
  std::vector<std::thread> threads;
  for (Index caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&] {
      std::vector<Index> seen(tasks);
      Team{workers, launch_on_own_threads, nullptr, 0}.run(
          tasks, [&](Index task, std::byte*) { seen[task] += Team::current_workers(); });
      wrong += std::count(seen.begin(), seen.end(), workers) != tasks || Team::current_workers() != 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  require(wrong == 0, "some task was lost, ran twice, or miscounted its workers");
});

const Suite kBlasGains(
    "blas_gains",
    [] {
      BlasGains gains;
      gains.on_one_thread[3][3] = 5;  // At 192 rows and a side of 256.
      const auto most_threads = [&](Index rows, Index side) {
        return largest(0, 64, [&](Index threads) { return gains.wins(rows, side, threads); });
      };
      require(most_threads(500, 300) == 3, "one matrix unit must serve three threads, not ", most_threads(500, 300));
      require(!most_threads(191, 300) && !most_threads(500, 255) && !most_threads(1, 1), "it won a size that it lost");
      gains.full_speed_callers = 4;
      require(most_threads(500, 300) == 13, "four units must serve 13 threads, not ", most_threads(500, 300));
    },
    Suite::kOnce);

}  // namespace
}  // namespace armops::test
