#include "server/memory_return.h"

#include <chrono>
#include <ctime>
#include <thread>

#include <mimalloc.h>

namespace sluice {
namespace {

using std::chrono::milliseconds;

// The server is quiet when it uses less than `kSomeWork` of processor time in `kQuietPeriod`.
constexpr milliseconds kQuietPeriod(3000);
constexpr milliseconds kSomeWork(30);

milliseconds ProcessorTime() { return milliseconds(std::clock() / (CLOCKS_PER_SEC / 1000)); }

void AwaitWork() {
  const timespec work = {.tv_nsec = std::chrono::nanoseconds(kSomeWork).count()};
  clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &work, nullptr);
}

void AwaitQuiet() {
  for (milliseconds before = -kSomeWork; ProcessorTime() - before >= kSomeWork;) {
    before = ProcessorTime();
    std::this_thread::sleep_for(kQuietPeriod);
  }
}

}  // namespace

// mimalloc gives pages back only in the course of later allocations, so an idle server would keep
// them for ever.
void ReturnMemoryWhenQuiet() {
  mi_option_set_default(mi_option_purge_delay, 2 * kQuietPeriod.count());
  std::thread([] {
    mi_thread_init();
    while (true) {
      AwaitWork();
      AwaitQuiet();
      mi_collect(/*force=*/true);
    }
  }).detach();
}

}  // namespace sluice
