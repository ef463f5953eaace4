#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace arrow::fs {
class FileSystem;
}
namespace arrow::io {
class OutputStream;
class RandomAccessFile;
}  // namespace arrow::io

namespace sluice::bigquery::files {

struct ObjectName {
  std::string bucket;
  std::string object;

  // Refuses what is not gs://BUCKET/OBJECT, and a name with an empty, "." or ".." segment.
  static absl::StatusOr<ObjectName> Parse(std::string_view uri);
  std::string Uri() const { return "gs://" + bucket + "/" + object; }
};

struct ObjectInfo {
  std::string uri;
  int64_t size = 0;
  absl::Time modified;
};

// An object being written. Until Commit returns, readers see its former contents or nothing; if it
// is destroyed first, it leaves no trace.
class NewObject {
 public:
  virtual ~NewObject() = default;

  // It may be closed before Commit, as a compressor or Parquet's writer closes it.
  virtual std::shared_ptr<arrow::io::OutputStream> stream() = 0;
  virtual absl::Status Commit() = 0;
};

// What gs:// URIs stand for: files under a folder, whose subfolders are the buckets, or objects on
// a Cloud Storage emulator. No bucket is ever created. Every call blocks. A missing bucket or
// object is NOT_FOUND, and any other failure INVALID_ARGUMENT, which no client retries.
// Thread-safe.
class Buckets {
 public:
  // An `endpoint` (http://HOST:PORT) takes the place of `folder`.
  Buckets(std::string folder, std::string endpoint)
      : folder_(std::move(folder)), endpoint_(std::move(endpoint)) {}

  absl::Status CheckBucket(const std::string& bucket) const;

  // The objects that `uri` names, in order of name. Its one optional * stands for any text, slashes
  // included. A wildcard may match nothing, but a plain name must exist.
  absl::StatusOr<std::vector<ObjectInfo>> List(std::string_view uri) const;
  absl::StatusOr<std::shared_ptr<arrow::io::RandomAccessFile>> Open(std::string_view uri) const;
  absl::StatusOr<std::unique_ptr<NewObject>> Create(std::string_view uri) const;

 private:
  bool local() const { return endpoint_.empty(); }
  absl::StatusOr<std::shared_ptr<arrow::fs::FileSystem>> FileSystem() const;
  // Where the file system keeps `name`, whose object may be empty. Refuses a symbolic link.
  absl::StatusOr<std::string> PathOf(const ObjectName& name) const;
  absl::StatusOr<ObjectInfo> Find(const ObjectName& name) const;
  absl::Status AddMatches(const ObjectName& folder, std::string_view prefix,
                          std::string_view suffix, std::vector<ObjectInfo>& matches) const;

  const std::string folder_;
  const std::string endpoint_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<arrow::fs::FileSystem> file_system_;  // Made on first use.
};

}  // namespace sluice::bigquery::files
