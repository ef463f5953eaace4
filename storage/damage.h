#pragma once

#include <string>
#include <vector>

#include <rocksdb/db.h>

namespace sluice::storage {

// Looks for damage in a database that is not open, and writes nothing. Opening it would take a
// damaged log or manifest for a short one, and then delete the files that hold the rest.
// The unfinished last write of a crash is not damage. Gives Corruption, or a failure to read.
rocksdb::Status CheckForDamage(const std::string& folder, rocksdb::DBOptions options,
                               const std::vector<rocksdb::ColumnFamilyDescriptor>& families);

}  // namespace sluice::storage
