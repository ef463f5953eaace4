#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "storage/store.h"

// Copies the records of some resources aside, and back again under new ids. It knows no record's
// format, only that each key has the id of its resource as its first number. Memory follows the
// number of resources, not what they hold.
//   key := Bulk("sa") archive_id section original_key      section := 0 definitions | 1 contents
namespace sluice::storage {

// Where some resources are stored.
struct Holdings {
  // The records that make a resource exist. They may name other resources by id.
  std::vector<KeyRange> definitions;
  // Those that are reached only through a definition.
  std::vector<KeyRange> contents;
};

// The resources of an archive, whose contents are back in the store and whose definitions are not.
struct Copies {
  uint64_t first_id = 0;
  std::vector<uint64_t> old_ids;                   // In order, as are the ids of their copies.
  std::map<std::string, std::string> definitions;  // By their new keys.

  // The id of a resource's copy. One that was not in the archive keeps its id.
  uint64_t NewId(uint64_t old_id) const;
  IdRange ids() const { return {first_id, first_id + old_ids.size()}; }

  // Stages the definitions under `prefix` as `relink(record)` leaves them.
  template <typename Record, typename Function>
  absl::Status Relink(const Key& prefix, Batch& batch, Function relink) const {
    const KeyRange range = prefix.Of(ids());
    for (auto at = definitions.lower_bound(range.begin);
         at != definitions.end() && at->first < range.end; ++at) {
      absl::StatusOr<Record> record = ParseRecord<Record>(at->second);
      if (!record.ok()) return record.status();
      relink(*record);
      batch.Put(at->first, record->SerializeAsString());
    }
    return absl::OkStatus();
  }
};

// Writes any number of records, a slice at a time.
class BulkWriter {
 public:
  explicit BulkWriter(Store& store) : store_(store) {}

  absl::Status Put(std::string_view key, std::string value);
  absl::Status Flush();

 private:
  Store& store_;
  Batch batch_;
  size_t unwritten_bytes_ = 0;
};

// One copying, in either direction. What it writes is kept only if the caller goes on to write
// `commit`; otherwise the destructor deletes it, or after a crash SweepUnfinished.
//   note key := Meta("su") range_begin      value := range_end
class Archiver {
 public:
  Archiver(Store& store, Batch& commit) : store_(store), commit_(commit) {}
  Archiver(const Archiver&) = delete;
  ~Archiver();

  static absl::Status SweepUnfinished(Store& store);
  static void StageDeletion(uint64_t archive, Batch& batch);

  // Gives the new archive's id.
  absl::StatusOr<uint64_t> Pack(const Reader& from, const Holdings& holdings);
  // Stages the definitions as they were saved, for their owners to relink.
  absl::StatusOr<Copies> Unpack(uint64_t archive);

 private:
  absl::Status Claim(const KeyRange& range);

  Store& store_;
  Batch& commit_;
  std::vector<Key> notes_;
};

}  // namespace sluice::storage
