#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "server/bigquery/load/formats.h"

namespace sluice::bigquery::load {

// The pseudocolumn of an external table.
inline constexpr std::string_view kFileNameColumn = "_FILE_NAME";

// A set of files, with their schema and all that it takes to read them.
struct Source {
  // Where `given`, the fields of a REST schema, is null, they come from the files if they can.
  static Source Examine(const files::Buckets& buckets, Options options, std::vector<File> files,
                        const Json& given);

  int64_t bytes() const;

  Options options;
  std::vector<File> files;
  Json fields;  // In normal form: those in the files, then the partition keys. May be empty.
  size_t key_count = 0;
};

// Reads all files of a source, which must outlive it, into blocks for the columns of a table.
class SourceReader {
 public:
  // Of `columns`, those that the source lacks take their defaults. Those of the source's fields
  // that `columns` lacks are unknown values. With `workers`, a large file is read on several
  // threads.
  SourceReader(const Source& source, const Fields& columns, absl::Time now, Tally& tally,
               WorkerPool* workers = nullptr);

  // About a run's worth of rows, perhaps none. Nothing after the last.
  std::optional<NewRows> Next();

 private:
  bool OpenNextFile();

  const Source& source_;
  std::unique_ptr<RowSink> sink_;
  size_t next_file_ = 0;
  std::unique_ptr<FileReader> reader_;
};

}  // namespace sluice::bigquery::load
