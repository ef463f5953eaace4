// What clients cannot see directly: what is stored, what is read, and what a crash leaves.

#include <algorithm>
#include <thread>

#include "tests/unit/server/bigquery/fixture.h"

namespace sluice::bigquery {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;

using TableTest = BigQueryTest;

std::vector<Row> Numbered(int64_t begin, int64_t end, size_t name_size = 1) {
  std::vector<Row> rows;
  for (int64_t id = begin; id < end; ++id)
    rows.push_back({id, std::string(name_size, static_cast<char>('z' - id % 26))});
  return rows;
}

Json ByRange(int end, int interval) {
  return {
      {"rangePartitioning", {{"field", "id"}, {"range", {{"end", end}, {"interval", interval}}}}},
      {"clustering", {{"fields", {"name"}}}}};
}

TEST_F(TableTest, ACrashAtAnyWriteOfAnExtractionLosesNothingAndLeavesNothing) {
  const std::vector<Row> rows = Numbered(0, 300, 10'000);
  int crashes = 0;
  for (bool crashed = true; crashed; ++crashes) {
    CreateTable(ByRange(300, 100));
    Write(rows);
    probe_.writes_left = crashes;
    Advance(kBufferTime);
    crashed = probe_.writes_left < 0;
    Restart();
    ASSERT_EQ(List(), rows);
    // Three segments of two columns and two hidden ones.
    const std::map<std::string, int> extracted = {
        {"bd", 1}, {"bt", 1}, {"bp", 1}, {"br", 1}, {"bg", 12}};
    ASSERT_EQ(StoredKeys(), extracted) << "after write " << crashes;
    Rest("DELETE", "/datasets/d/tables/t");
  }
  EXPECT_GT(crashes, 3);
}

TEST_F(TableTest, AFailedExtractionIsTriedAgain) {
  CreateTable();
  Write(Numbered(0, 10));
  probe_.writes_left = 2;
  Advance(kBufferTime);
  probe_.writes_left = INT64_MAX;
  Advance(absl::Seconds(10));
  EXPECT_EQ(List(), Numbered(0, 10));
  EXPECT_THAT(StoredKeys(), ElementsAre(Key("bd"), Key("bg"), Key("bp"), Key("br"), Key("bt")));
  EXPECT_EQ(StoredKeys()["bg"], 1);
}

TEST_F(TableTest, AFailedAppendChangesNothing) {
  CreateTable();
  const std::string stream = CreateStream(api::WriteStream::COMMITTED);
  probe_.writes_left = 0;
  EXPECT_EQ(Append(AppendRequest(stream, Numbered(0, 3), 0)).status().code(),
            absl::StatusCode::kInternal);
  probe_.writes_left = INT64_MAX;
  EXPECT_TRUE(Append(AppendRequest(stream, Numbered(3, 5), 0)).ok());
  EXPECT_EQ(List(), Numbered(3, 5));
}

TEST_F(TableTest, DeletingATableOrResettingLeavesNoKeys) {
  for (const bool reset : {false, true}) {
    CreateTable(R"({"tableConstraints": {"primaryKey": {"columns": ["id"]}}})"_json);
    Write(Numbered(0, 100));
    Advance(kBufferTime);
    Write({{1, "new", "UPSERT"}});
    Write(Numbered(0, 5), CreateStream(api::WriteStream::PENDING));
    Rest("POST", "/datasets/d/tables/t/insertAll",
         R"({"rows": [{"insertId": "a", "json": {"id": 1}}]})");
    EXPECT_EQ(StoredKeys().size(), 12);
    if (reset) {
      CreateSession(api::ARROW);
      storage::Batch batch;
      ASSERT_TRUE(
          module_->Replace({}, {}, batch, [&] { return probed_store_->Write(batch); }).ok());
      EXPECT_THAT(StoredKeys(), IsEmpty());
    } else {
      Rest("DELETE", "/datasets/d/tables/t");
      EXPECT_THAT(StoredKeys(), ElementsAre(Key("bd")));
    }
  }
}

TEST_F(TableTest, WhatHasExpiredIsErased) {
  CreateTable(R"({"timePartitioning": {"type": "DAY", "expirationMs": "3600000"}})"_json);
  const std::string buffered = CreateStream(api::WriteStream::BUFFERED);
  Write(Numbered(0, 10), buffered);
  ASSERT_TRUE(Flush(buffered, 4).ok());
  Write(Numbered(0, 10), CreateStream(api::WriteStream::PENDING));
  Rest("POST", "/datasets/d/tables/t/insertAll",
       R"({"rows": [{"insertId": "a", "json": {"id": 1}}]})");
  CreateSession(api::ARROW);
  Restart();
  for (int day = 0; day < 8; ++day) Advance(absl::Hours(24));
  EXPECT_THAT(StoredKeys(), ElementsAre(Key("bd"), Key("bp"), Key("bt")));
}

TEST_F(TableTest, ATrickleOfRowsIsMergedIntoFewRuns) {
  CreateTable();
  for (int i = 0; i < 200; ++i) {
    Write(Numbered(i * 10, i * 10 + 10, 1000));
    Advance(kBufferTime);
  }
  EXPECT_LE(StoredKeys()["br"], 4);
  EXPECT_EQ(List(), Numbered(0, 2000, 1000));
}

TEST_F(TableTest, ALargeCommitIsExtractedAsSeveralRuns) {
  CreateTable(ByRange(100'000, 30'000));
  const std::string stream = CreateStream(api::WriteStream::PENDING);
  for (int i = 0; i < 100'000; i += 25'000) Write(Numbered(i, i + 25'000), stream);
  ASSERT_TRUE(Finalize(stream).ok());
  Commit({stream});
  const api::ReadSession session = CreateSession(api::AVRO, 3);
  Advance(kBufferTime);
  EXPECT_EQ(StoredKeys()["br"], 2);
  EXPECT_EQ(StoredKeys()["bv"], 0);
  EXPECT_TRUE(ReadRows(session) == Numbered(0, 100'000));
}

TEST_F(TableTest, AScanReadsOnlyItsPartitionAndItsColumns) {
  CreateTable(ByRange(4000, 200));
  Write(Numbered(0, 4000, 1000));
  Advance(kBufferTime);
  const auto bytes_to_list = [&](const std::string& table, const Query& query, size_t rows) {
    probe_.bytes_read = 0;
    EXPECT_EQ(ListJson(table, query).size(), rows);
    return probe_.bytes_read.load();
  };
  const int64_t all = bytes_to_list("t", {}, 4000);
  EXPECT_LT(bytes_to_list("t$600", {}, 200), all / 18);
  EXPECT_LT(bytes_to_list("t", {{"selectedFields", "id"}}, 4000), all / 40);
}

TEST_F(TableTest, APartitionIsReadWithoutTheBuffer) {
  CreateTable(ByRange(100, 10));
  Write(Numbered(0, 100, 1000));
  probe_.bytes_read = 0;
  EXPECT_THAT(List("t$10"), IsEmpty());
  EXPECT_EQ(probe_.bytes_read, 0);
}

TEST_F(TableTest, TheNextPageDoesNotLoadItsRunAgain) {
  CreateTable();
  Write(Numbered(0, 100));
  Advance(kBufferTime);
  runtime_->real_clock.Freeze();
  const std::string path = "/datasets/d/tables/t/data";
  const std::string token = Rest("GET", path, "", {{"maxResults", "10"}})["pageToken"];
  probe_.bytes_read = 0;
  const Json page = Rest("GET", path, "", {{"maxResults", "10"}, {"pageToken", token}});
  EXPECT_EQ(probe_.bytes_read, 0);
  EXPECT_EQ(Rest("GET", path, "", {{"maxResults", "10"}, {"pageToken", token}}), page);
}

TEST_F(TableTest, PagesOfAPartitionAreUndisturbedByMerging) {
  CreateTable(ByRange(1000, 1000));
  std::vector<Row> first = Numbered(0, 60);
  Write(first);
  Advance(kBufferTime);
  std::ranges::stable_sort(first, {}, &Row::name);
  int64_t next = 60;
  const auto merge_more_in = [&] {
    Write(Numbered(next, next + 30));
    next += 30;
    Advance(kBufferTime);
  };
  EXPECT_EQ(List("t$0", {{"maxResults", "7"}}, merge_more_in), first);
  EXPECT_EQ(StoredKeys()["br"], 1);
}

TEST_F(TableTest, ClusteringOrdersValuesAsSqlDoes) {
  CreateTable(
      R"({"timePartitioning": {"type": "YEAR"}, "clustering": {"fields": ["name", "id"]}})"_json);
  using namespace std::string_literals;
  const std::vector<Row> sorted = {{INT64_MIN, ""}, {-1, ""},         {0, ""},
                                   {256, ""},       {INT64_MAX, "a"}, {0, "a\0"s},
                                   {0, "a\1"s},     {0, "ab"},        {0, "é"}};
  Write({sorted.rbegin(), sorted.rend()});
  Advance(kBufferTime);
  EXPECT_EQ(List("t$2040"), sorted);
}

TEST_F(TableTest, AReadSessionOutlivesTheErasureOfItsRowsButThenNotARestart) {
  CreateTable(ByRange(10, 5));
  Write(Numbered(0, 10));
  const api::ReadSession session = CreateSession(api::AVRO);
  Restart();
  Rest("DELETE", "/datasets/d/tables/t$0");
  EXPECT_EQ(List(), Numbered(5, 10));
  EXPECT_EQ(ReadRows(session), Numbered(0, 10));
  Restart();
  EXPECT_EQ(ReadStream(session.streams(0).name()).status().code(),
            absl::StatusCode::kFailedPrecondition);
}

TEST_F(TableTest, ChangesFindRowsThatCameBeforeThePrimaryKey) {
  CreateTable();
  Write(Numbered(0, 10'000));
  Advance(kBufferTime);
  Rest("PATCH", "/datasets/d/tables/t",
       R"({"tableConstraints": {"primaryKey": {"columns": ["id"]}}})");
  Write({{0, "", "DELETE"}, {9999, "new", "UPSERT"}});
  std::vector<Row> expected = Numbered(1, 10'000);
  expected.back().name = "new";
  EXPECT_TRUE(List() == expected);

  Rest("PATCH", "/datasets/d/tables/t",
       R"({"tableConstraints": {"primaryKey": {"columns": ["name"]}}})");
  Write({{0, "z", "DELETE"}});
  std::erase_if(expected, [](const Row& row) { return row.name == "z"; });
  EXPECT_TRUE(List() == expected);
}

TEST_F(TableTest, ReadersSeeEachRowOnceWhileOthersAppendAndExtract) {
  CreateTable(ByRange(100'000, 500));
  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (int i = 0; i < 3000; i += 20) {
      Write(Numbered(i, i + 20));
      runtime_->clock.Advance(absl::Seconds(7));
    }
    done = true;
  });
  for (bool last = false; !last;) {
    last = done;
    const std::vector<Row> rows = ReadRows(CreateSession(api::AVRO, 2));
    EXPECT_TRUE(rows == Numbered(0, last ? 3000 : std::ssize(rows) / 20 * 20));
  }
  writer.join();
}

TEST_F(TableTest, ASubscriptionsRowsAreStoredWithItsAcksOrNotAtAll) {
  CreateTable(R"({"tableConstraints": {"primaryKey": {"columns": ["id"]}}})"_json);
  const storage::Key ack = storage::Key::Meta("pa");
  for (const bool fails : {true, false}) {
    const auto append = module_->table_sink().Begin("p", "d", "t", true).value();
    EXPECT_TRUE(append->Add(R"({"id": 1, "name": "old", "unknown": {"a": [1]}})").ok());
    EXPECT_THAT(append->Add(R"({"id": 2, "name": []})").message(), HasSubstr("field: name"));
    EXPECT_THAT(append->Add(R"({"id": 3, "unknown": {"a": nope}})").message(),
                HasSubstr("Invalid JSON"));
    EXPECT_THAT(append->Add(R"({"id": 4} {})").message(), HasSubstr("Invalid JSON"));
    EXPECT_TRUE(append->Add(R"({"id": 1, "name": "new", "_CHANGE_TYPE": "UPSERT"})").ok());
    storage::Batch acks;
    acks.Put(ack, "");
    probe_.writes_left = fails ? 0 : 1;
    EXPECT_EQ(append->Commit(std::move(acks)).ok(), !fails);
    EXPECT_EQ(store_->Get(ack)->has_value(), !fails);
    EXPECT_EQ(List().empty(), fails);
  }
  EXPECT_THAT(List(), ElementsAre(Row{1, "new"}));
}

TEST_F(TableTest, AppendRowsStopsReadingWhileTheClientDoesNot) {
  CreateTable();
  const auto call = Open("BigQueryWrite.AppendRows");
  const std::string request = AppendRequest(kDefaultStream, Numbered(0, 1)).SerializeAsString();
  constexpr int kRequests = 30'000;
  for (int i = 0; i < kRequests; ++i) call->Send(request);
  const auto stored = [&] {
    return std::stoi(
        Rest("GET", "/datasets/d/tables/t")["streamingBuffer"].value("estimatedRows", ""));
  };
  EXPECT_LT(stored(), kRequests);
  EXPECT_EQ(call->Receive<api::AppendRowsResponse>().size(), kRequests);
  EXPECT_EQ(stored(), kRequests);
  call->Close();
}

TEST_F(TableTest, ReadRowsStaysOneResponseAheadOfTheClient) {
  CreateTable();
  for (int i = 0; i < 20; ++i) Write(Numbered(0, 100, 10'000));
  api::ReadRowsRequest request;
  request.set_read_stream(CreateSession(api::ARROW).streams(0).name());
  probe_.bytes_read = 0;
  const auto call = Open("BigQueryRead.ReadRows");
  call->Send(request.SerializeAsString());
  runtime_->workers.Drain();
  EXPECT_LT(probe_.bytes_read, 5'000'000);
  call->Close();
}

TEST_F(TableTest, AnIdleConnectionIsClosed) {
  CreateTable();
  runtime_->real_clock.Freeze();
  const auto call = Open("BigQueryWrite.AppendRows");
  runtime_->real_clock.Advance(absl::Seconds(599));
  call->Send(AppendRequest(kDefaultStream, Numbered(0, 1)).SerializeAsString());
  runtime_->real_clock.Advance(absl::Seconds(599));
  EXPECT_FALSE(call->outcome());
  runtime_->real_clock.Advance(absl::Seconds(1));
  EXPECT_EQ(call->outcome().value().code(), absl::StatusCode::kAborted);
  EXPECT_THAT(call->outcome()->message(), HasSubstr("inactive for 600 seconds"));
  call->Close();
}

TEST_F(TableTest, ASmallRequestCannotExpandWithoutBound) {
  Json fields = R"([{"name": "id", "type": "INTEGER"}, {"name": "name", "type": "STRING"}])"_json;
  for (int i = 0; i < 5000; ++i)
    fields.push_back({{"name", "c" + std::to_string(i)}, {"type", "BIGNUMERIC"}});
  CreateTable({{"schema", {{"fields", fields}}}});
  EXPECT_THAT(Append(AppendRequest(kDefaultStream, Numbered(0, 20'000))).status().message(),
              HasSubstr("Send fewer rows"));
  Write(Numbered(0, 1000));
  Advance(kBufferTime);
  EXPECT_EQ(List("t", {{"selectedFields", "id,name"}}), Numbered(0, 1000));
}

}  // namespace
}  // namespace sluice::bigquery
