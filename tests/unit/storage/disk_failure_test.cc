#include <filesystem>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include <gmock/gmock.h>
#include <rocksdb/file_system.h>

#include "storage/database.h"
#include "tests/support/temporary_store.h"

namespace sluice::storage {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using ::testing::HasSubstr;

// The real disk, but that its writes can fail, and that it can forget what was not synced.
class FaultyDisk final : public rocksdb::FileSystemWrapper {
 public:
  FaultyDisk() : FileSystemWrapper(FileSystem::Default()) {}
  const char* Name() const override { return "FaultyDisk"; }

  // After `spared` more appends and syncs, all of them fail, an append with half its bytes written.
  void Fail(IOStatus error, int spared = 0) {
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    spared_ = spared;
  }
  void Mend() { Fail(IOStatus::OK()); }

  // Each file keeps some of what was written to it since its last sync. Nothing may be open.
  void LoseUnsynced(std::mt19937& random) {
    for (const auto& [path, synced] : std::exchange(synced_sizes_, {})) {
      if (!std::filesystem::exists(path)) continue;
      std::uniform_int_distribution<uint64_t> size(synced, std::filesystem::file_size(path));
      std::filesystem::resize_file(path, size(random));
    }
  }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* debug) override {
    IOStatus opened = target()->NewWritableFile(path, options, file, debug);
    if (!opened.ok()) return opened;
    *file = std::make_unique<File>(*this, path, std::move(*file));
    NoteSynced(path, 0);
    return opened;
  }

 private:
  class File final : public rocksdb::FSWritableFileOwnerWrapper {
   public:
    File(FaultyDisk& disk, std::string path, std::unique_ptr<FSWritableFile> file)
        : FSWritableFileOwnerWrapper(std::move(file)), disk_(disk), path_(std::move(path)) {}

    using FSWritableFileOwnerWrapper::Append;
    IOStatus Append(const rocksdb::Slice& bytes, const IOOptions& options,
                    IODebugContext* debug) override {
      IOStatus outcome = disk_.NextOutcome();
      const rocksdb::Slice part(bytes.data(), outcome.ok() ? bytes.size() : bytes.size() / 2);
      EXPECT_TRUE(target()->Append(part, options, debug).ok());
      size_ += part.size();
      return outcome;
    }

    IOStatus Sync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override {
      IOStatus outcome = disk_.NextOutcome();
      if (outcome.ok()) disk_.NoteSynced(path_, size_);
      return outcome;
    }
    IOStatus Fsync(const IOOptions& options, IODebugContext* debug) override {
      return Sync(options, debug);
    }

   private:
    FaultyDisk& disk_;
    const std::string path_;
    std::atomic<uint64_t> size_ = 0;
  };

  IOStatus NextOutcome() {
    const std::lock_guard lock(mutex_);
    return spared_-- > 0 ? IOStatus::OK() : error_;
  }
  void NoteSynced(const std::string& path, uint64_t size) {
    const std::lock_guard lock(mutex_);
    synced_sizes_[path] = size;
  }

  std::mutex mutex_;
  IOStatus error_;
  int spared_ = 0;
  std::map<std::string, uint64_t> synced_sizes_;
};

// Change n adds a small and a bulk record, which the store keeps in different files.
class DiskFailureTest : public ::testing::Test {
 protected:
  DiskFailureTest() { place_.Close(); }

  void Reopen(bool sync = false) {
    store_.reset();
    auto opened = OpenStore({.folder = place_.folder(), .sync = sync}, *env_);
    ASSERT_TRUE(opened.ok()) << opened.status();
    store_ = *std::move(opened);
  }

  absl::Status Change(size_t bytes = 100) {
    Batch batch;
    batch.Put(Key::Meta("tc").Number(changes_), "");
    batch.Put(Key::Bulk("tc").Number(changes_), std::string(bytes, 'x'));
    absl::Status written = store_->Write(batch);
    if (written.ok()) ++changes_;
    return written;
  }

  // How many changes the store has, each of which must be whole and follow all earlier ones.
  uint64_t Stored() const {
    const auto count = [this](const Key& prefix) {
      uint64_t found = 0;
      const absl::Status read = store_->ForEach(prefix.All(), [&](auto key, auto /*value*/) {
        EXPECT_EQ(Key::NumberAt(key, 0), found++);
        return absl::OkStatus();
      });
      EXPECT_TRUE(read.ok()) << read;
      return found;
    };
    EXPECT_EQ(count(Key::Meta("tc")), count(Key::Bulk("tc")));
    return count(Key::Meta("tc"));
  }

  // A recovery that has failed is not tried again at once.
  void ChangeEventually() {
    for (int tries = 0; !Change().ok(); ++tries) {
      ASSERT_LT(tries, 6000) << Change();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  testing::TemporaryStore place_;
  const std::shared_ptr<FaultyDisk> disk_ = std::make_shared<FaultyDisk>();
  const std::unique_ptr<rocksdb::Env> env_ = rocksdb::NewCompositeEnv(disk_);
  std::unique_ptr<Store> store_;
  uint64_t changes_ = 0;
};

TEST_F(DiskFailureTest, AFailedWriteIsExplainedAndTheNextGoesThroughOnceTheDiskIsWell) {
  Reopen();
  for (const auto& [error, code, words] :
       {std::tuple(IOStatus::NoSpace("test"), absl::StatusCode::kResourceExhausted, "is full"),
        std::tuple(IOStatus::IOError("bad sector"), absl::StatusCode::kInternal, "bad sector")}) {
    disk_->Fail(error);
    for (int i = 0; i < 3; ++i) {
      const absl::Status refusal = Change();
      EXPECT_EQ(refusal.code(), code);
      EXPECT_THAT(refusal.message(), HasSubstr(words));
      EXPECT_EQ(Stored(), changes_);
    }
    disk_->Mend();
    EXPECT_EQ(Change(), absl::OkStatus());
  }
  Reopen();
  EXPECT_EQ(Stored(), 2);
}

// A recovery writes tables and the manifest, so this fails each of those writes in turn.
TEST_F(DiskFailureTest, ARecoveryMayFailAtAnyStep) {
  for (int spared = 0; spared < 16; ++spared) {
    SCOPED_TRACE(spared);
    ASSERT_NO_FATAL_FAILURE(Reopen(/*sync=*/spared % 2 == 0));
    // A change that was refused because its sync failed is in the log all the same.
    if (spared % 2 == 1 && Stored() == changes_ + 1) ++changes_;
    EXPECT_EQ(Stored(), changes_);
    ASSERT_EQ(Change(), absl::OkStatus());
    disk_->Fail(IOStatus::NoSpace("test"));
    EXPECT_FALSE(Change().ok());
    disk_->Fail(spared % 3 == 0 ? IOStatus::NoSpace("test") : IOStatus::IOError("test"), spared);
    Change().IgnoreError();
    EXPECT_EQ(Stored(), changes_);
    disk_->Mend();
    if (spared % 5 == 0) ChangeEventually();
  }
}

TEST_F(DiskFailureTest, AFailureInTheBackgroundIsRecoveredFrom) {
  Reopen();
  ASSERT_EQ(Change(2 << 20), absl::OkStatus());
  disk_->Fail(IOStatus::IOError("test"));
  // The sync of the log fails in this time, unless the machine is slow.
  std::this_thread::sleep_for(std::chrono::seconds(1));
  EXPECT_FALSE(Change().ok());
  disk_->Mend();
  ChangeEventually();
  Reopen();
  EXPECT_EQ(Stored(), 2);
}

TEST_F(DiskFailureTest, APowerCutLeavesAnEarlierStateAndWithSyncTheLatest) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  Reopen();
  for (int cut = 0; cut < 30; ++cut) {
    const bool sync = cut % 3 == 0;
    Reopen(sync);
    const uint64_t before = changes_;
    for (int i = 0; i < 20; ++i) ASSERT_EQ(Change(random() % 20'000), absl::OkStatus());
    disk_->Fail(IOStatus::IOError("The power is off"));
    store_.reset();
    disk_->LoseUnsynced(random);
    disk_->Mend();
    ASSERT_NO_FATAL_FAILURE(Reopen());
    EXPECT_GE(Stored(), sync ? changes_ : before);
    EXPECT_LE(Stored(), changes_);
    changes_ = Stored();
  }
}

}  // namespace
}  // namespace sluice::storage
