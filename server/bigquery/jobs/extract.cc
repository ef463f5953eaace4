#include "server/bigquery/jobs/extract.h"

#include <set>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "server/bigquery/catalog/current_table.h"
#include "server/bigquery/catalog/settings.h"
#include "server/bigquery/catalog/table_settings.h"
#include "server/bigquery/files/export_writer.h"
#include "server/bigquery/jobs/columns.h"
#include "server/bigquery/jobs/options.h"
#include "server/bigquery/tables/scan.h"
#include "server/common/fault.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery::jobs {
namespace {

using enum Setting::Kind;
using files::ExportFormat;
using files::ExportWriter;
using sql::Check;

constexpr int64_t kChunkBytes = 1 << 20;
constexpr int64_t kFileBytes = 1'000'000'000;  // Of table data.
constexpr size_t kMostUris = 500;

constexpr Setting kExtract[] = {
    {"sourceTable", kObject, table_settings::kReference},
    {"destinationUri", kText},
    {"destinationUris", kTexts},
    {"destinationFormat", kText},
    {"compression", kText},
    {"printHeader", kFlag},
    {"fieldDelimiter", kText},
    {"useAvroLogicalTypes", kFlag},
    {"sourceModel", kRefused},
    {"modelExtractOptions", kRefused},
    {"nativeGeographyExportEnabled", kRefused},
};

std::string Choice(const Json& settings, std::string_view name, std::string_view fallback) {
  const std::string text = TextOf(settings, name);
  return text.empty() ? std::string(fallback) : absl::AsciiStrToUpper(text);
}

absl::StatusOr<ExportFormat> FormatOf(const Json& settings) {
  using enum ExportFormat::Kind;
  using enum ExportFormat::Compression;
  using Compressions = std::map<std::string, ExportFormat::Compression>;
  const std::map<std::string, std::pair<ExportFormat::Kind, Compressions>> formats = {
      {"CSV", {kCsv, {{"GZIP", kGzip}}}},
      {"NEWLINE_DELIMITED_JSON", {kJson, {{"GZIP", kGzip}}}},
      {"AVRO", {kAvro, {{"DEFLATE", kDeflate}, {"SNAPPY", kSnappy}}}},
      {"PARQUET", {kParquet, {{"GZIP", kGzip}, {"SNAPPY", kSnappy}, {"ZSTD", kZstd}}}}};
  const auto known = formats.find(Choice(settings, "destinationFormat", "CSV"));
  if (known == formats.end()) {
    return InvalidArgument("Invalid destination format ",
                           Quote(TextOf(settings, "destinationFormat")),
                           ": it must be CSV, NEWLINE_DELIMITED_JSON, AVRO or PARQUET.");
  }
  const auto& [kind, compressions] = known->second;
  ExportFormat format = {.kind = kind,
                         .header = Member(settings, "printHeader") != false,
                         .delimiter = TextOf(settings, "fieldDelimiter"),
                         .avro_logical_types = Member(settings, "useAvroLogicalTypes") == true};
  if (const std::string name = Choice(settings, "compression", "NONE"); name != "NONE") {
    if (!compressions.contains(name))
      return InvalidArgument("The compression ", Quote(name), " is not supported for ",
                             known->first, ".");
    format.compression = compressions.at(name);
  }
  std::string& delimiter = format.delimiter;
  if (delimiter.empty()) delimiter = ",";
  if (delimiter == "\\t" || delimiter == "tab") delimiter = "\t";
  if (CharacterCount(delimiter) != 1 || absl::StrContains("\"\r\n", delimiter)) {
    return InvalidArgument("The field delimiter ", Quote(delimiter),
                           " must be one character, other than a quote or a line break.");
  }
  return format;
}

absl::Status CheckUris(const Json& uris) {
  if (uris.size() > kMostUris)
    return InvalidArgument("An export may have at most ", kMostUris, " destination URIs.");
  std::set<std::string> seen;
  for (const Json& member : uris) {
    const auto& uri = member.get_ref<const std::string&>();
    RETURN_IF_ERROR(files::ObjectName::Parse(uri).status());
    if (std::ranges::count(uri, '*') > 1)
      return InvalidArgument("A destination URI may have only one wildcard: ", uri);
    if (!seen.insert(uri).second) return InvalidArgument("Duplicate destination URI: ", uri);
  }
  return absl::OkStatus();
}

// One pass over a table's rows, in their order, into one file after another. None of them appears
// before Commit, so an export that fails changes nothing.
class Export {
 public:
  Export(JobContext& job, const View& view, std::optional<Partition> partition,
         const ExportFormat& format)
      : job_(job),
        open_(Check(ExportWriter::For(view.definition->fields, format))),
        scan_(view, {.fields = view.definition->fields, .partition = partition}),
        rows_left_(Check(CountRows(view, partition))) {}

  int64_t rows_left() const { return rows_left_; }
  int64_t bytes() const { return bytes_; }

  // Writes the next `rows` to at least one file, and returns how many files.
  int64_t To(const std::string& uri, int64_t rows) {
    rows_left_ -= rows;
    int64_t files = 0;
    do {
      const std::string number = absl::StrFormat("%012d", files++);
      drafts_.push_back(Check(job_.buckets.Create(absl::StrReplaceAll(uri, {{"*", number}}))));
      Fill(*Check(open_(drafts_.back()->stream())), rows);
      if (rows > 0 && !absl::StrContains(uri, '*')) {
        throw sql::Error(InvalidArgument("Table ", uri,
                                         " too large to be exported to a single file. Specify a "
                                         "uri including a * to shard export."));
      }
    } while (rows > 0);
    return files;
  }

  void Commit() {
    job_.cancellation.Check();
    for (const auto& draft : drafts_) Check(draft->Commit());
  }

 private:
  void Fill(ExportWriter& writer, int64_t& rows) {
    for (const int64_t full = bytes_ + kFileBytes; rows > 0 && bytes_ < full;) {
      job_.cancellation.Check();
      const Chunk chunk = Check(scan_.Next(rows, kChunkBytes));
      if (chunk.size() == 0) throw sql::Error(absl::InternalError("The table's rows ended early."));
      Check(writer.Write(chunk.rows, chunk.bytes));
      rows -= chunk.size();
      bytes_ += chunk.bytes;
    }
    Check(writer.Finish());
  }

  JobContext& job_;
  const ExportWriter::Factory open_;
  Scan scan_;
  int64_t rows_left_;
  int64_t bytes_ = 0;
  std::vector<std::unique_ptr<files::NewObject>> drafts_;
};

// EXPORT DATA's options, under the names that an extract job has for them.
Json SettingsOf(const sql::ast::Options& options, sql::Analyzer& analyzer) {
  Json settings = Json::object();
  ApplyOptions(options, kExportData, analyzer, settings);
  if (TextOf(settings, "destinationFormat").empty() || TextOf(settings, "destinationUri").empty())
    sql::Fail("EXPORT DATA needs the options uri and format");
  if (Choice(settings, "destinationFormat", "") == "JSON")
    settings["destinationFormat"] = "NEWLINE_DELIMITED_JSON";
  settings["printHeader"] = Member(settings, "printHeader") == true;
  settings["useAvroLogicalTypes"] = Member(settings, "useAvroLogicalTypes") != false;
  return settings;
}

}  // namespace

absl::StatusOr<Json> ReadExtractSettings(const Json& sent, const std::string& project) {
  ASSIGN_OR_RETURN(Json settings, ReadSettings(sent, kExtract, "configuration.extract."));
  if (settings.contains("destinationUri"))
    settings.emplace("destinationUris", Json::array({settings["destinationUri"]}));
  for (const char* required : {"sourceTable", "destinationUris"}) {
    if (Member(settings, required).empty())
      return InvalidArgument("Required parameter is missing: ", required);
  }
  settings["sourceTable"].emplace("projectId", project);
  settings["destinationUri"] = settings["destinationUris"][0];
  RETURN_IF_ERROR(CheckUris(settings["destinationUris"]));
  RETURN_IF_ERROR(FormatOf(settings).status());
  return settings;
}

Json RunExtract(JobContext& job, const Json& settings) {
  const TableName name = TableNamed(settings["sourceTable"]);
  const View view = Check(PinCurrentTable(job.catalog, name)).view;
  const TableDefinition& table = *view.definition;
  if (!table.holds_rows()) {
    throw sql::Error(
        InvalidArgument(name.Id(), " is not allowed for this operation because it is currently a ",
                        table.type, "."));
  }
  if (table.fields.empty())
    throw sql::Error(InvalidArgument("Table ", name.Id(), " does not have a schema."));
  Export pass(job, view, Check(table.partitioning.Resolve(name)), Check(FormatOf(settings)));
  const Json& uris = settings["destinationUris"];
  for (const Json& uri : uris)
    Check(job.buckets.CheckBucket(Check(files::ObjectName::Parse(uri.get<std::string>())).bucket));
  if (job.dry_run) return Json::object();

  Json file_counts = Json::array();
  auto uris_left = static_cast<int64_t>(uris.size());
  for (const Json& uri : uris) {
    const int64_t share = (pass.rows_left() + uris_left - 1) / uris_left;
    file_counts.push_back(absl::StrCat(pass.To(uri.get<std::string>(), share)));
    --uris_left;
  }
  pass.Commit();
  return {{"destinationUriFileCounts", file_counts}, {"inputBytes", absl::StrCat(pass.bytes())}};
}

// The result goes through a hidden table, so a query that fails writes no file.
void ExportData(JobContext& job, Statement& statement, const sql::ast::Ddl& parsed) {
  const Json settings = SettingsOf(parsed.options, statement.analyzer());
  const ExportFormat format = Check(FormatOf(settings));
  const std::string uri = TextOf(settings, "destinationUri");
  if (std::ranges::count(uri, '*') != 1)
    sql::Fail("The uri of EXPORT DATA must have exactly one wildcard: ", Quote(uri));
  const sql::Plan plan = statement.analyzer().Query(*parsed.query);
  if (job.dry_run) return statement.Run(plan, [](const sql::Values&) {});
  if (Member(settings, "overwrite") != true && !Check(job.buckets.List(uri)).empty()) {
    throw sql::Error(InvalidArgument("The destination ", uri,
                                     " is not empty. To replace its files, set overwrite = true."));
  }
  const TableName result = statement.StoreResult(plan, SchemaOf(plan, false));
  const absl::Cleanup drop = [&] { job.catalog.DeleteTable(result).IgnoreError(); };
  Export pass(job, Check(Check(job.catalog.GetTable(result))->Pin()), std::nullopt, format);
  const int64_t rows = pass.rows_left();
  const int64_t files = pass.To(uri, rows);
  pass.Commit();
  statement.statistics()["exportDataStatistics"] = {{"fileCount", absl::StrCat(files)},
                                                    {"rowCount", absl::StrCat(rows)}};
}

}  // namespace sluice::bigquery::jobs
