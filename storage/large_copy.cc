// On AMD's Zen 3 and 4, glibc before 2.39 copies fifteen times slower when the destination lies
// just past the source within a page. RocksDB's copy into the write-ahead log always does, by the
// size of a record's header, and that takes a tenth of a large write. The linker sends RocksDB's
// calls here (see CMakeLists.txt).

#include <algorithm>
#include <cstddef>

void* SystemCopy(void* to, const void* from, size_t size) asm("__real_memcpy");
[[gnu::visibility("hidden")]] void* Copy(void* to, const void* from,
                                         size_t size) asm("__wrap_memcpy");

void* Copy(void* to, const void* from, size_t size) {
  // glibc copies this much without the instruction that is slow.
  constexpr size_t kPiece = 2048;
  if (size <= kPiece) return SystemCopy(to, from, size);
  for (size_t done = 0; done < size; done += kPiece) {
    SystemCopy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done,
               std::min(kPiece, size - done));
  }
  return to;
}
