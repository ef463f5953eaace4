// tabledata.list and tabledata.insertAll.

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "server/bigquery/catalog/current_table.h"
#include "server/bigquery/catalog/settings.h"
#include "server/bigquery/limits.h"
#include "server/bigquery/rest/parked_scans.h"
#include "server/bigquery/rest/request.h"
#include "server/bigquery/rows/arrow_util.h"
#include "server/bigquery/rows/json_decoder.h"
#include "server/bigquery/rows/rest_encoder.h"
#include "server/bigquery/tables/scan.h"
#include "server/bigquery/tables/write_streams.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery::rest {
namespace {

// How long after a page the next is sure to come from the same rows.
constexpr absl::Duration kPageTokenLifetime = absl::Minutes(10);

// The rows that a listing began with, and how far it has come.
struct PageToken {
  int64_t table_id = 0;
  int64_t epoch = 0;
  int64_t end = 0;
  int64_t total_rows = 0;
  Position position;

  auto Numbers() {
    return std::array{&table_id,         &epoch,          &end,          &total_rows,
                      &position.ordinal, &position.until, &position.skip};
  }

  std::string Encode() {
    return absl::WebSafeBase64Escape(absl::StrJoin(Numbers(), ".", absl::DereferenceFormatter()));
  }

  static std::optional<PageToken> Decode(std::string_view text) {
    std::string plain;
    if (!absl::WebSafeBase64Unescape(text, &plain)) return std::nullopt;
    PageToken token;
    const std::vector<std::string_view> parts = absl::StrSplit(plain, '.');
    const auto parse = [](std::string_view part, int64_t* number) {
      return absl::SimpleAtoi(part, number) && *number >= 0;
    };
    if (!std::ranges::equal(parts, token.Numbers(), parse)) return std::nullopt;
    const Position& at = token.position;
    if (at.ordinal > token.end || (at.skip > 0 && at.until <= at.ordinal)) return std::nullopt;
    return token;
  }
};

struct Listing {
  View view;
  PageToken token;
};

absl::StatusOr<Listing> StartListing(const Request& request, Table& table,
                                     const ScanOptions& options,
                                     const std::optional<View>& frozen) {
  ASSIGN_OR_RETURN(const int64_t start, request.Count("startIndex", 0));
  ASSIGN_OR_RETURN(View view, frozen ? *frozen : table.Pin());
  ASSIGN_OR_RETURN(const int64_t total, CountRows(view, options.partition));
  ASSIGN_OR_RETURN(const Position position, PositionOfRow(view, options, start));
  const PageToken token{static_cast<int64_t>(table.id()),
                        static_cast<int64_t>(view.progress.epoch()), view.end, total, position};
  return Listing{std::move(view), token};
}

absl::StatusOr<Listing> ResumeListing(std::string_view text, Table& table) {
  const std::optional<PageToken> token = PageToken::Decode(text);
  if (!token || std::cmp_not_equal(token->table_id, table.id()))
    return InvalidArgument("Invalid page token.");
  ASSIGN_OR_RETURN(std::optional<View> view, table.PinEpoch(token->epoch));
  if (!view)
    return InvalidArgument(
        "The page token has expired, because the rows that it lists are no longer kept. Start the "
        "listing "
        "again.");
  if (token->end > view->end) return InvalidArgument("Invalid page token.");
  view->end = token->end;
  return Listing{*std::move(view), *token};
}

absl::StatusOr<TimestampFormat> TimestampFormatOf(const Request& request) {
  ASSIGN_OR_RETURN(const bool int64, request.Flag("formatOptions.useInt64Timestamp"));
  ASSIGN_OR_RETURN(const std::string format,
                   request.Choice("formatOptions.timestampOutputFormat",
                                  {"FLOAT64", "INT64", "ISO8601_STRING"}));
  if (format == "ISO8601_STRING") return TimestampFormat::kIso8601;
  return format == "INT64" || (int64 && format.empty()) ? TimestampFormat::kMicroseconds
                                                        : TimestampFormat::kSeconds;
}

// Leaves `scan` after the last row of the page.
absl::Status AppendPage(std::string& out, Scan& scan, const Fields& fields, int64_t most_rows,
                        TimestampFormat format) {
  int64_t listed = 0;
  while (listed < most_rows && out.size() < limits::kListedBytes) {
    ASSIGN_OR_RETURN(const Chunk chunk, scan.Next(most_rows - listed, 1 << 20));
    if (chunk.rows == nullptr) break;
    const std::vector<arrow::ArraySpan> columns = Spans(chunk.rows);
    int64_t row = 0;
    for (; row < chunk.size() && out.size() < limits::kListedBytes; ++row) {
      out += listed++ == 0 ? R"(,"rows":[)" : ",";
      AppendRestRow(out, fields, columns, row, format);
    }
    scan.Unread(chunk.size() - row);
  }
  if (listed > 0) out += ']';
  return absl::OkStatus();
}

// The table that a request with a templateSuffix writes to, made from the template if need be.
absl::StatusOr<std::shared_ptr<Table>> InstanceOf(Catalog& catalog, const TableDefinition& base,
                                                  const std::string& suffix) {
  const TableName name{base.name.parent, base.name.table + suffix};
  if (auto existing = catalog.GetTable(name); existing.ok()) return existing;
  Json resource = Json::parse(base.resource);
  resource["tableReference"]["tableId"] = name.table;
  resource.erase("expirationTime");
  auto created = catalog.CreateTable(name.parent, resource);
  return absl::IsAlreadyExists(created.status()) ? catalog.GetTable(name) : created;
}

std::string InsertAllResponse(const std::vector<RowError>& errors, int64_t stopped_before) {
  Json response = {{"kind", "bigquery#tableDataInsertAllResponse"}};
  const auto add = [&](int64_t index, std::string_view reason, const absl::Status& error) {
    const Json detail = {{"reason", reason},
                         {"location", ColumnOf(error)},
                         {"debugInfo", ""},
                         {"message", error.message()}};
    response["insertErrors"].push_back({{"index", index}, {"errors", Json::array({detail})}});
  };
  for (const RowError& error : errors) add(error.index, "invalid", error.status);
  for (int64_t index = 0; index < stopped_before; ++index) {
    if (!std::ranges::binary_search(errors, index, {}, &RowError::index)) add(index, "stopped", {});
  }
  return response.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// `frozen` is the view that a new listing must use, once it has needed one.
Response ListPage(const Request& request, const std::shared_ptr<Table>& table,
                  const std::optional<View>& frozen) {
  const TableName name = request.table();
  ASSIGN_OR_RETURN(const int64_t most_rows, request.Count("maxResults", limits::kListedRows));
  ASSIGN_OR_RETURN(const TimestampFormat format, TimestampFormatOf(request));
  const auto definition = table->definition();
  if (!definition->holds_rows())
    return InvalidArgument("Cannot list a table of type ", definition->type, ".");
  ScanOptions options;
  ASSIGN_OR_RETURN(options.partition, definition->partitioning.Resolve(name));
  if (options.partition) options.order = ScanOptions::Order::kStored;
  ASSIGN_OR_RETURN(const Fields fields,
                   SelectFields(definition->fields, request.List("selectedFields")));
  const std::string token_text = request.Text("pageToken");
  ASSIGN_OR_RETURN(Listing listing, token_text.empty()
                                        ? StartListing(request, *table, options, frozen)
                                        : ResumeListing(token_text, *table));

  PageToken& token = listing.token;
  std::string out =
      absl::StrCat(R"({"kind":"bigquery#tableDataList","totalRows":")", token.total_rows, "\"");
  const bool one_partition = options.partition.has_value();
  options.fields = fields;
  options.from = token.position;
  const std::string selection = absl::StrCat(" ", definition->schema_version, " ", name.Path(), " ",
                                             request.Text("selectedFields"));
  std::unique_ptr<Scan> scan = request.parked_scans.Take(token_text + selection);
  if (scan == nullptr) scan = std::make_unique<Scan>(listing.view, std::move(options));
  RETURN_IF_ERROR(AppendPage(out, *scan, fields, std::min(most_rows, limits::kListedRows), format));

  ASSIGN_OR_RETURN(const Chunk next, scan->Next(1));
  if (next.size() > 0) {
    scan->Unread(1);
    token.position = scan->position();
    const absl::Time expires =
        request.catalog.environment().runtime.clock.Now() + kPageTokenLifetime;
    const bool retained = table->Retain(listing.view, expires);
    if (token_text.empty() && !frozen && (one_partition || !retained)) {
      // Extraction moves rows between partitions, so later pages need the table as it is now.
      ASSIGN_OR_RETURN(const View now, table->Freeze(expires));
      if (now.progress.SerializeAsString() != listing.view.progress.SerializeAsString()) {
        return ListPage(request, table, now);
      }
    }
    request.parked_scans.Park(token.Encode() + selection, std::move(scan));
    absl::StrAppend(&out, R"(,"pageToken":")", token.Encode(), "\"");
  }
  out += '}';
  return out;
}

Response InsertRows(const Request& request, std::shared_ptr<Table> table) {
  const TableName name = request.table();
  if (request.http.body.size() > limits::kInsertAllBytes) {
    return InvalidArgument("Request payload size exceeds the limit: ", limits::kInsertAllBytes,
                           " bytes.");
  }
  ASSIGN_OR_RETURN(const InsertAllRequest body, InsertAllRequest::Parse(request.http.body));
  if (body.rows.empty()) return InvalidArgument("No rows present in the request.");
  if (table->definition()->fields.empty())
    return InvalidArgument("The destination table has no schema.");
  if (!body.template_suffix.empty()) {
    ASSIGN_OR_RETURN(table,
                     InstanceOf(request.catalog, *table->definition(), body.template_suffix));
  }
  const absl::Time now = request.catalog.environment().runtime.clock.Now();
  RowBatch batch(table->definition());
  ASSIGN_OR_RETURN(const auto partition, StreamingPartition(batch.table(), name, now));
  JsonDecoder decoder(batch, JsonDecoder::Dialect::kInsertAll, body.ignore_unknown_values);
  batch.Start(now);

  InsertIds& seen = table->insert_ids();
  const auto lock = seen.Lock();
  RETURN_IF_ERROR(seen.Refresh(now));
  InsertIds::Hashes new_ids;
  std::vector<RowError> errors;
  for (int64_t index = 0; index < std::ssize(body.rows); ++index) {
    const InsertAllRequest::Row& row = body.rows[index];
    absl::Status status = batch.Add([&](int64_t slot) {
      if (CharacterCount(row.insert_id) <= limits::kInsertIdLength)
        return decoder.Fill(row.json, slot);
      return InvalidArgument("The insertId is longer than ", limits::kInsertIdLength,
                             " characters.");
    });
    if (absl::IsResourceExhausted(status)) return InvalidArgument(status.message());
    if (!status.ok()) {
      errors.push_back({index, std::move(status)});
    } else if (const uint64_t id = InsertIds::Hash(row.insert_id);
               !row.insert_id.empty() && (seen.Contains(id) || !new_ids.insert(id).second)) {
      batch.DropLast();
    }
  }
  if (!errors.empty() && !body.skip_invalid_rows)
    return InsertAllResponse(errors, std::ssize(body.rows));
  storage::Batch writes;
  NewRows rows = batch.Finish();
  rows.by_insert_all = true;
  RETURN_IF_ERROR(AppendToTable(*table, std::move(rows), partition, writes, new_ids));
  return InsertAllResponse(errors, 0);
}

}  // namespace

Response ListRows(const Request& request) {
  return OnCurrentTable(request.catalog, request.table(), [&](const std::shared_ptr<Table>& table) {
    return ListPage(request, table, std::nullopt);
  });
}

Response InsertAll(const Request& request) {
  return OnCurrentTable(request.catalog, request.table(), [&](const std::shared_ptr<Table>& table) {
    return InsertRows(request, table);
  });
}

}  // namespace sluice::bigquery::rest
