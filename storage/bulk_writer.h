#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "storage/store.h"

namespace sluice::storage {

// Writes any number of records, a slice at a time, so that other writers never wait for long.
class BulkWriter {
 public:
  explicit BulkWriter(Store& store) : store_(store) {}

  absl::Status Put(std::string_view key, std::string value);
  // Saves a copy of a value that lasts until after Flush.
  absl::Status PutBorrowed(std::string_view key, std::string_view value);
  absl::Status Flush();

 private:
  Store& store_;
  Batch batch_;
  size_t unwritten_bytes_ = 0;
};

// Ranges that are filled ahead of the batch that makes them count. Unless `commit` has been written
// by then, the destructor deletes them; after a crash, SweepAll does.
//   note key := Meta("su") range_begin      value := range_end
class Provisional {
 public:
  Provisional(Store& store, Batch& commit) : store_(store), commit_(commit) {}
  // For an owner that is given its batch only at the end, and then calls StageCommit.
  explicit Provisional(Store& store) : store_(store), commit_(spare_) {}
  Provisional(const Provisional&) = delete;
  ~Provisional();

  static absl::Status SweepAll(Store& store);

  Store& store() const { return store_; }
  Batch& commit() const { return commit_; }
  // Comes before the first write to `range`, which nothing else uses.
  absl::Status Claim(const KeyRange& range);
  // Lets `batch` stand in for `commit`, for the ranges claimed so far.
  void StageCommit(Batch& batch) const;

 private:
  Store& store_;
  Batch spare_;
  Batch& commit_;
  std::vector<Key> notes_;
};

}  // namespace sluice::storage
