#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include <gmock/gmock.h>
#include <re2/re2.h>
#include <rocksdb/db.h>

#include "storage/key.h"

namespace sluice::storage {
namespace {

namespace fs = std::filesystem;

// A kind of record is the family and the tag that start its keys.
using Kinds = std::set<std::string>;

void AddKindsInSources(const fs::path& folder, Kinds& kinds) {
  for (const auto& file : fs::recursive_directory_iterator(folder)) {
    if (!file.is_regular_file()) continue;
    const std::string text = (std::stringstream() << std::ifstream(file.path()).rdbuf()).str();
    std::string_view rest = text;
    for (std::string family, tag;
         RE2::FindAndConsume(&rest, R"re(\b(Meta|Bulk)\("(\w\w)"\))re", &family, &tag);) {
      kinds.emplace(family == "Meta" ? Key::Meta(tag) : Key::Bulk(tag));
    }
  }
}

void AddKindsInDatabase(const fs::path& folder, Kinds& kinds) {
  const std::vector<rocksdb::ColumnFamilyDescriptor> wanted = {{"default", {}}, {"bulk", {}}};
  std::vector<rocksdb::ColumnFamilyHandle*> handles;
  std::unique_ptr<rocksdb::DB> db;
  ASSERT_EQ(
      rocksdb::DB::OpenForReadOnly(rocksdb::DBOptions(), folder, wanted, &handles, &db).ToString(),
      "OK");
  for (rocksdb::ColumnFamilyHandle* handle : handles) {
    std::unique_ptr<rocksdb::Iterator> record(db->NewIterator({}, handle));
    for (record->SeekToFirst(); record->Valid(); record->Next())
      kinds.emplace(Key::KindOf(record->key().ToStringView()));
    record.reset();
    db->DestroyColumnFamilyHandle(handle);
  }
}

TEST(StoredFolders, HoldEveryKindOfRecord) {
  const fs::path root = SLUICE_SOURCES;
  Kinds written;
  AddKindsInSources(root / "server", written);
  AddKindsInSources(root / "storage", written);
  ASSERT_THAT(written, ::testing::IsSupersetOf({"mpt", "xpl"}));
  Kinds stored;
  for (const auto& folder : fs::directory_iterator(root / "tests/stored/folders"))
    AddKindsInDatabase(folder.path() / "rocksdb", stored);
  for (const std::string& kind : written) {
    EXPECT_TRUE(stored.contains(kind))
        << "No folder has a record of the kind " << kind << ": see tests/stored/make_folder.py.";
  }
}

}  // namespace
}  // namespace sluice::storage
