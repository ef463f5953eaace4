#include "server/bigquery/jobs/information_schema.h"

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "server/bigquery/catalog/current_table.h"
#include "server/bigquery/catalog/settings.h"
#include "server/bigquery/jobs/columns.h"
#include "server/bigquery/jobs/options.h"
#include "server/bigquery/jobs/table_source.h"
#include "server/bigquery/tables/scan.h"
#include "server/sql/functions/text.h"
#include "server/sql/syntax/parser.h"

namespace sluice::bigquery::jobs {
namespace {

using sql::Check;
using sql::Value;
using sql::Values;
using Lines = std::vector<Values>;

// One dataset, table or job.
struct Subject {
  Catalog& catalog;
  const Json& resource;
  const TableDefinition* table = nullptr;
};

Value YesNo(bool truth) { return truth ? "YES" : "NO"; }
Value Text(const Json& object, std::string_view name) {
  return object.contains(name) ? Value(TextOf(object, name)) : Value();
}
Value Number(const Json& object, std::string_view name, int64_t unit = 1) {
  return object.contains(name) ? Value(IntegerOf(object, name) * unit) : Value();
}
Value Time(const Json& object, std::string_view name) { return Number(object, name, 1000); }

Lines Schemata(const Subject& dataset) {
  return {{{},
           Time(dataset.resource, "creationTime"),
           Time(dataset.resource, "lastModifiedTime"),
           Text(dataset.resource, "location")}};
}

Lines Routines(const Subject& dataset) {
  const Json& reference = dataset.resource["datasetReference"];
  const std::string project = TextOf(reference, "projectId");
  const std::string name = TextOf(reference, "datasetId");
  Lines lines;
  Check(dataset.catalog.environment().store.ForEach(
      Check(dataset.catalog.Routines({project, name})).All(),
      [&](std::string_view, std::string_view text) {
        const sql::ast::Ddl ddl = *sql::Parser(text).WholeScript()[0].ddl;
        lines.push_back({ddl.name.back(), project, name, ddl.name.back(),
                         ddl.object == "TABLE_FUNCTION" ? "TABLE FUNCTION" : ddl.object,
                         ddl.returns ? Value(ddl.returns->Name()) : Value(),
                         ddl.javascript ? "EXTERNAL" : "SQL", ddl.body,
                         ddl.javascript ? "js" : Value()});
        return absl::OkStatus();
      }));
  return lines;
}

Lines Tables(const Subject& subject) {
  std::string type = subject.resource.contains("cloneDefinition") ? "CLONE" : subject.table->type;
  std::ranges::replace(type, '_', ' ');
  const Json& origin =
      Member(subject.resource, type == "CLONE" ? "cloneDefinition" : "snapshotDefinition");
  const Json& base = Member(origin, "baseTableReference");
  return {{type == "TABLE" ? "BASE TABLE" : type, YesNo(subject.table->type == "TABLE"), "NO",
           Time(subject.resource, "creationTime"), Text(base, "projectId"), Text(base, "datasetId"),
           Text(base, "tableId")}};
}

Lines Columns(const Subject& subject) {
  const TableDefinition& table = *subject.table;
  Lines lines;
  for (const Field& field : table.fields) {
    const auto clustered = std::ranges::find(table.clustering, field.id, &Field::id);
    lines.push_back(
        {field.name, std::ssize(lines) + 1, YesNo(field.mode == Mode::kNullable), TypeText(field),
         "NEVER", "NO", "NO",
         YesNo(table.partitioning.column && table.partitioning.column->id == field.id),
         clustered == table.clustering.end() ? Value() : clustered - table.clustering.begin() + 1,
         field.default_text.empty() ? "NULL" : field.default_text});
  }
  if (ByIngestionTime(table))
    lines.push_back(
        {"_PARTITIONTIME", {}, "YES", "TIMESTAMP", "NEVER", "YES", "YES", "YES", {}, "NULL"});
  return lines;
}

void AddPaths(const std::string& column, const std::string& path, const Field& field,
              Lines& lines) {
  lines.push_back(
      {column, path, TypeText(field), field.description.empty() ? Value() : field.description});
  if (field.type != Type::kStruct) return;
  for (const Field& part : field.fields)
    AddPaths(column, absl::StrCat(path, ".", part.name), part, lines);
}

Lines FieldPaths(const Subject& subject) {
  Lines lines;
  for (const Field& field : subject.table->fields) AddPaths(field.name, field.name, field, lines);
  return lines;
}

Lines Views(const Subject& subject) {
  if (subject.table->type != "VIEW") return {};
  return {{Text(subject.resource["view"], "query"), {}, "YES"}};
}

// They are answered afresh, so they are as new as the query that asks.
Lines MaterializedViews(const Subject& subject) {
  if (subject.table->type != "MATERIALIZED_VIEW") return {};
  const int64_t now = absl::ToUnixMicros(subject.catalog.environment().runtime.clock.Now());
  return {{now, now}};
}

Value PartitionId(const Partitioning& partitioning, Partition partition) {
  if (partitioning.unit == Partitioning::Unit::kNone) return {};
  return partitioning.IdOf(partition);
}

Lines Partitions(const Subject& subject) {
  struct Totals {
    int64_t rows = 0;
    int64_t bytes = 0;
    int64_t time = 0;
  };
  if (subject.table->is_view()) return {};
  const View view = Check(PinCurrentTable(subject.catalog, subject.table->name)).view;
  std::map<Partition, Totals> partitions;
  if (subject.table->partitioning.unit == Partitioning::Unit::kNone)
    partitions[kUnpartitioned].time = IntegerOf(subject.resource, "creationTime") * 1000;
  Scan scan(view, {.order = ScanOptions::Order::kStored, .with_placement = true});
  for (Chunk chunk; (chunk = Check(scan.Next())).size() > 0;) {
    for (int64_t row = 0; row < chunk.size(); ++row) {
      Totals& totals = partitions[chunk.partitions[row]];
      totals = {totals.rows + 1, 0, std::max(totals.time, chunk.visible_times[row])};
    }
  }
  Check(ForEachRun(view, 0, [&](const stored::Run& run) {
    for (const auto& segment : run.segments()) {
      if (const auto found = partitions.find(segment.partition()); found != partitions.end())
        found->second.bytes += segment.billed_bytes();
    }
    return true;
  }));
  Lines lines;
  for (const auto& [partition, totals] : partitions) {
    lines.push_back({PartitionId(subject.table->partitioning, partition), totals.rows, totals.bytes,
                     totals.bytes, totals.time, "ACTIVE"});
  }
  return lines;
}

Lines Jobs(const Subject& job) {
  const Json& statistics = job.resource["statistics"];
  const Json& query = Member(statistics, "query");
  const Json& configuration = job.resource["configuration"];
  const Json& error = Member(job.resource["status"], "errorResult");
  const Json& destination = Member(Member(configuration, "query"), "destinationTable");
  const Json& changes = Member(query, "dmlStats");
  Values labels;
  for (const auto& [key, value] : Member(configuration, "labels").items())
    labels.emplace_back(Values{key, value.get<std::string>()});
  const auto record = [](const Json& object, Values fields) {
    return object.is_null() ? Value() : Value(std::move(fields));
  };
  return {{Time(statistics, "creationTime"), Text(job.resource["jobReference"], "projectId"),
           Text(job.resource, "user_email"), Text(job.resource["jobReference"], "jobId"),
           Text(configuration, "jobType"), Text(query, "statementType"),
           Text(Member(configuration, "query"), "priority"), Time(statistics, "startTime"),
           Time(statistics, "endTime"), Text(Member(configuration, "query"), "query"),
           Text(job.resource["status"], "state"), Number(query, "totalBytesProcessed"),
           record(error, {Text(error, "reason"), Text(error, "message")}),
           query.contains("cacheHit") ? false : Value(),
           record(destination, {Text(destination, "projectId"), Text(destination, "datasetId"),
                                Text(destination, "tableId")}),
           labels, Number(query, "totalBytesBilled"), Text(statistics, "parentJobId"),
           record(changes, {Number(changes, "insertedRowCount"), Number(changes, "deletedRowCount"),
                            Number(changes, "updatedRowCount")})}};
}

enum class Level { kDatasets, kDataset, kTables, kJobs };

// The lines of a dataset follow its two names, and those of a table its three.
struct SystemView {
  std::string_view name;
  Level level;
  Lines (*lines)(const Subject&);
  std::string_view columns;
  std::string_view missing;  // BigQuery's other columns, which are refused.
};

constexpr std::string_view kOptionColumns =
    "option_name STRING, option_type STRING, option_value STRING";
constexpr std::string_view kJobColumns =
    "creation_time TIMESTAMP, project_id STRING, user_email STRING, job_id STRING, job_type "
    "STRING, "
    "statement_type STRING, priority STRING, start_time TIMESTAMP, end_time TIMESTAMP, query "
    "STRING, "
    "state STRING, total_bytes_processed INT64, error_result STRUCT<reason STRING, message "
    "STRING>, "
    "cache_hit BOOL, destination_table STRUCT<project_id STRING, dataset_id STRING, table_id "
    "STRING>, "
    "labels ARRAY<STRUCT<key STRING, value STRING>>, total_bytes_billed INT64, parent_job_id "
    "STRING, "
    "dml_statistics STRUCT<inserted_row_count INT64, deleted_row_count INT64, updated_row_count "
    "INT64>";
constexpr std::string_view kMissingJobColumns =
    "project_number total_slot_ms referenced_tables job_stages timeline reservation_id";

constexpr auto kViews = std::to_array<SystemView>({
    {"SCHEMATA", Level::kDatasets, Schemata,
     "schema_owner STRING, creation_time TIMESTAMP, last_modified_time TIMESTAMP, location STRING",
     "ddl"},
    {"SCHEMATA_OPTIONS", Level::kDatasets,
     [](const Subject& subject) { return ListOptions(subject.resource, kDataset); },
     kOptionColumns},
    {"ROUTINES", Level::kDataset, Routines,
     "specific_name STRING, routine_catalog STRING, routine_schema STRING, routine_name STRING, "
     "routine_type STRING, "
     "data_type STRING, routine_body STRING, routine_definition STRING, external_language STRING",
     "ddl created last_altered is_deterministic"},
    {"TABLES", Level::kTables, Tables,
     "table_type STRING, is_insertable_into STRING, is_typed STRING, creation_time TIMESTAMP, "
     "base_table_catalog STRING, base_table_schema STRING, base_table_name STRING",
     "ddl snapshot_time_ms upsert_stream_apply_watermark"},
    {"TABLE_OPTIONS", Level::kTables,
     [](const Subject& subject) {
       return ListOptions(subject.resource, static_cast<Owner>(kTable | kMaterializedView));
     },
     kOptionColumns},
    {"COLUMNS", Level::kTables, Columns,
     "column_name STRING, ordinal_position INT64, is_nullable STRING, data_type STRING, "
     "is_generated STRING, is_hidden STRING, "
     "is_system_defined STRING, is_partitioning_column STRING, clustering_ordinal_position INT64, "
     "column_default STRING",
     "collation_name rounding_mode"},
    {"COLUMN_FIELD_PATHS", Level::kTables, FieldPaths,
     "column_name STRING, field_path STRING, data_type STRING, description STRING",
     "collation_name rounding_mode"},
    {"VIEWS", Level::kTables, Views,
     "view_definition STRING, check_option STRING, use_standard_sql STRING"},
    {"MATERIALIZED_VIEWS", Level::kTables, MaterializedViews,
     "last_refresh_time TIMESTAMP, refresh_watermark TIMESTAMP", "last_refresh_status"},
    {"PARTITIONS", Level::kTables, Partitions,
     "partition_id STRING, total_rows INT64, total_logical_bytes INT64, total_billable_bytes "
     "INT64, last_modified_time TIMESTAMP, storage_tier STRING"},
    {"JOBS", Level::kJobs, Jobs, kJobColumns, kMissingJobColumns},
    {"JOBS_BY_PROJECT", Level::kJobs, Jobs, kJobColumns, kMissingJobColumns},
    {"JOBS_BY_USER", Level::kJobs, Jobs, kJobColumns, kMissingJobColumns},
});

constexpr auto kNameColumns = std::to_array<std::string_view>(
    {"catalog_name STRING, schema_name STRING, ",
     "specific_catalog STRING, specific_schema STRING, ",
     "table_catalog STRING, table_schema STRING, table_name STRING, ", ""});

std::vector<Catalog::Resource> DatasetsIn(Catalog& catalog, const std::string& project,
                                          std::string_view region) {
  std::vector<Catalog::Resource> datasets = catalog.ListDatasets(project);
  std::erase_if(datasets, [&](const Catalog::Resource& dataset) {
    return TextOf((*dataset)["datasetReference"], "datasetId").starts_with('_') ||
           !absl::EqualsIgnoreCase(TextOf(*dataset, "location"), region);
  });
  return datasets;
}

}  // namespace

std::shared_ptr<const sql::Table> InformationSchema(const sql::ast::Path& path, Resolver& resolver,
                                                    const JobLister& list_jobs) {
  const auto* view =
      std::ranges::find(kViews, absl::AsciiStrToUpper(path.back()), &SystemView::name);
  if (view == kViews.end()) throw sql::Refusal("INFORMATION_SCHEMA." + path.back());
  Catalog& catalog = resolver.catalog();
  sql::ast::Path scope(path.begin(), path.end() - 2);
  std::string region = view->level == Level::kDatasets ? "US" : "";
  if (!scope.empty() && absl::StartsWithIgnoreCase(scope.back(), "region-")) {
    region = scope.back().substr(scope.back().find('-') + 1);
    scope.pop_back();
  }
  if (region.empty() && view->level == Level::kJobs)
    sql::Fail("INFORMATION_SCHEMA.", view->name,
              " needs a region, as in `region-us`.INFORMATION_SCHEMA.JOBS");
  const std::string project = scope.empty() ? resolver.session().defaults.project : scope[0];

  Lines rows;
  const auto add = [&](const Values& names, const Subject& subject) {
    for (Values& line : view->lines(subject)) {
      line.insert(line.begin(), names.begin(), names.end());
      rows.push_back(std::move(line));
    }
  };
  if (view->level == Level::kJobs) {
    for (const Json& job : list_jobs ? list_jobs(project) : std::vector<Json>()) {
      if (absl::EqualsIgnoreCase(TextOf(job["jobReference"], "location"), region))
        add({}, {catalog, job});
    }
  } else {
    for (const auto& dataset :
         region.empty() ? std::vector{Check(catalog.GetDataset(resolver.DatasetNamed(scope)))}
                        : DatasetsIn(catalog, project, region)) {
      const DatasetName name = TableNamed((*dataset)["datasetReference"]).parent;
      if (view->level != Level::kTables) {
        add({name.project, name.dataset}, {catalog, *dataset});
        continue;
      }
      for (const auto& table : Check(catalog.ListTables(name, "", SIZE_MAX)).tables) {
        add({name.project, name.dataset, table->name.table},
            {catalog, Json::parse(table->resource), table.get()});
      }
    }
  }

  auto table = std::make_shared<sql::Table>(
      sql::Table{.name = path.back(), .source = sql::SourceOfRows(std::move(rows))});
  const sql::Type row =
      sql::Parser(absl::StrCat("STRUCT<", kNameColumns[static_cast<size_t>(view->level)],
                               view->columns, ">"))
          .WholeType();
  for (const sql::Member& column : row.members())
    table->columns.push_back({column.name, column.type});
  for (const std::string_view name : absl::StrSplit(view->missing, ' ', absl::SkipEmpty())) {
    table->columns.push_back(
        {.name = std::string(name),
         .pseudo = true,
         .refusal = absl::StrCat("the column ", name, " of INFORMATION_SCHEMA.", view->name)});
  }
  return table;
}

}  // namespace sluice::bigquery::jobs
