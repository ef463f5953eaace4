#pragma once

#include <array>
#include <cstdint>

#include "storage/key.h"
#include "storage/store.h"

namespace sluice::stored::bigquery {}

// Where BigQuery's records live. Consecutive rows are keyed by where they end, so that a seek just
// past a position finds the record that holds it.
namespace sluice::bigquery {

namespace stored = sluice::stored::bigquery;

namespace keys {

using storage::Key;

// dataset_id -> the dataset's JSON
inline Key Datasets() { return Key::Meta("bd"); }
// table_id -> Table
inline Key Tables() { return Key::Meta("bt"); }
// session_id -> ReadSession
inline Key ReadSessions() { return Key::Meta("bs"); }
// dataset_id name -> the statement that created the routine
inline Key Routines() { return Key::Meta("bf"); }
// project "/" job_id -> the job's JSON
inline Key Jobs() { return Key::Meta("bj"); }

// -> google.iam.v1.Policy
inline Key Policy(uint64_t table) { return Key::Meta("bI").Number(table); }
// -> Progress
inline Key Progress(uint64_t table) { return Key::Meta("bp").Number(table); }
// end_ordinal -> block Entry entry_size:u8      (the block is empty where the entry names a stream)
inline Key Buffer(uint64_t table) { return Key::Bulk("bb").Number(table); }
// end_ordinal -> Run
inline Key Runs(uint64_t table) { return Key::Meta("br").Number(table); }
// run_id -> nothing                             (its segments are being written, or are orphans)
inline Key UnfinishedRuns(uint64_t table) { return Key::Meta("bu").Number(table); }
// run_id segment_number column_id -> block      (column 0 stands for all of them)
inline Key Segments(uint64_t table) { return Key::Bulk("bg").Number(table); }

// stream_id -> WriteStream
inline Key Streams(uint64_t table) { return Key::Meta("bw").Number(table); }
// stream_id end_offset -> block Entry entry_size:u8
inline Key StreamRows(uint64_t table) { return Key::Bulk("bv").Number(table); }

// sort key of a primary key -> KeyState
inline Key KeyIndex(uint64_t table) { return Key::Meta("bk").Number(table); }
// ordinal of a row, ordinal of the change that replaced it -> nothing
inline Key Replaced(uint64_t table) { return Key::Meta("bx").Number(table); }
// time first_ordinal -> hash:le64*
inline Key InsertIds(uint64_t table) { return Key::Meta("bi").Number(table); }
// time first_ordinal end_ordinal -> nothing     (rows from insertAll, which DML may not touch yet)
inline Key ProtectedRows(uint64_t table) { return Key::Meta("bq").Number(table); }

// epoch 0 ... -> as in Runs      epoch 1 ... -> as in Replaced
inline Key OldManifests(uint64_t table) { return Key::Meta("bm").Number(table); }
// range_begin -> Retired
inline Key Retired(uint64_t table) { return Key::Meta("bo").Number(table); }

inline storage::KeyRange From(const Key& prefix, uint64_t number) {
  return prefix.Between(number, UINT64_MAX);
}

// The prefixes of all that belongs to a table, but for its definition and its Progress.
inline constexpr std::array kTableParts = {
    Buffer,   Runs,      UnfinishedRuns, Segments,     Streams, StreamRows, KeyIndex,
    Replaced, InsertIds, ProtectedRows,  OldManifests, Retired, Policy};

inline void EraseTable(uint64_t table, storage::Batch& batch) {
  batch.Delete(Tables().Number(table));
  batch.Delete(Progress(table));
  for (const auto prefix : kTableParts) batch.DeleteRange(prefix(table).All());
}

}  // namespace keys
}  // namespace sluice::bigquery
