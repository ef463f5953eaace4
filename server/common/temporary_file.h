#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace sluice {

// A file in $TMPDIR that has no name, so that not even a crash leaves it behind. Failures are
// INVALID_ARGUMENT, because a client that retries would only fill the disk again.
class TemporaryFile {
 public:
  static absl::StatusOr<std::shared_ptr<TemporaryFile>> Create();

  explicit TemporaryFile(int descriptor) : descriptor_(descriptor) {}
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }

  absl::Status Append(std::string_view bytes);
  absl::Status Append(const TemporaryFile& other, int64_t begin, int64_t end);
  // Gives less where the file ends.
  absl::StatusOr<std::string> Read(int64_t begin, int64_t size) const;

 private:
  const int descriptor_;
  int64_t size_ = 0;
};

}  // namespace sluice
