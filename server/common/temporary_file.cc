#include "server/common/temporary_file.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "server/common/status.h"

namespace sluice {
namespace {

absl::Status Failure(int error = errno) {
  return InvalidArgument("Cannot use a temporary file: ", std::generic_category().message(error),
                         ". The server's TMPDIR must be a folder with room for it.");
}

}  // namespace

absl::StatusOr<std::shared_ptr<TemporaryFile>> TemporaryFile::Create() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "sluice-XXXXXX";
  if (error) return Failure(error.value());
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return Failure();
  unlink(path.c_str());
  return std::make_shared<TemporaryFile>(descriptor);
}

TemporaryFile::~TemporaryFile() { close(descriptor_); }

absl::Status TemporaryFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) return Failure();
    size_ += written;
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status TemporaryFile::Append(const TemporaryFile& other, int64_t begin, int64_t end) {
  for (off_t next = begin; next < end;) {
    const ssize_t written = sendfile(descriptor_, other.descriptor_, &next, end - next);
    if (written <= 0) return Failure();
    size_ += written;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> TemporaryFile::Read(int64_t begin, int64_t size) const {
  std::string bytes(std::clamp<int64_t>(size_ - begin, 0, size), '\0');
  if (pread(descriptor_, bytes.data(), bytes.size(), begin) != std::ssize(bytes)) return Failure();
  return bytes;
}

}  // namespace sluice
