#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "storage/bulk_writer.h"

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

// What these two write is kept only if the caller goes on to commit `provisional`.
// Gives the new archive's id.
absl::StatusOr<uint64_t> PackArchive(const Reader& from, const Holdings& holdings,
                                     Provisional& provisional);
// Stages the definitions as they were saved, for their owners to relink.
absl::StatusOr<Copies> UnpackArchive(uint64_t archive, Provisional& provisional);

void StageArchiveDeletion(uint64_t archive, Batch& batch);

}  // namespace sluice::storage
