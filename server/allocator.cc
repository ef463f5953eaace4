// Puts mimalloc in place of malloc and new for the whole process. conda-forge builds it without its
// own override, and gRPC allocates so often that glibc's allocator costs a tenth of a call.

// A sanitizer brings its own.
#ifndef SLUICE_SANITIZED

#include <malloc.h>
#include <mimalloc-new-delete.h>
#include <mimalloc.h>

extern "C" {

void* malloc(size_t size) noexcept { return mi_malloc(size); }
void* calloc(size_t count, size_t size) noexcept { return mi_calloc(count, size); }
void* realloc(void* block, size_t size) noexcept { return mi_realloc(block, size); }
void free(void* block) noexcept { mi_free(block); }
void* memalign(size_t alignment, size_t size) noexcept { return mi_memalign(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept { return mi_memalign(alignment, size); }
int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  return mi_posix_memalign(block, alignment, size);
}
size_t malloc_usable_size(void* block) noexcept { return mi_usable_size(block); }
int malloc_trim(size_t /*kept*/) noexcept {
  mi_collect(/*force=*/true);
  return 1;
}

}  // extern "C"

#endif
