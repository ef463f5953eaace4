#include "server/bigquery/rpc/appender.h"

#include "server/bigquery/errors.h"
#include "server/bigquery/limits.h"
#include "server/bigquery/rpc/api.h"
#include "server/bigquery/tables/write_streams.h"
#include "server/common/status.h"
#include "server/common/wire.h"
#include "server/transport/errors.h"

namespace sluice::bigquery {
namespace {

using Proto = api::AppendRowsRequest;

// A larger request is decoded on a worker.
constexpr size_t kLargeRequestBytes = 1 << 20;
constexpr size_t kMostKeptBytes = 8 << 20;
// Beyond this many tables, a multiplexed connection starts afresh with their compiled schemas.
constexpr size_t kMostDestinations = 1000;

// Calls `visit` for each field, and says whether the message is well formed.
template <typename Visit>
bool ForEachField(std::string_view message, Visit visit) {
  wire::Reader reader(message);
  for (wire::Field field; reader.Next(field);) visit(field);
  return !reader.malformed();
}

// Errors after which the connection is still usable.
bool IsInStream(const absl::Status& error) {
  return absl::IsInvalidArgument(error) || absl::IsAlreadyExists(error) ||
         absl::IsOutOfRange(error);
}

}  // namespace

absl::StatusOr<AppendRequest> AppendRequest::Parse(std::string_view bytes) {
  AppendRequest request{.size = bytes.size()};
  bool valid = true;
  const auto read_data = [&](const wire::Field& part) {
    if (part.IsBytes(Proto::ProtoData::kWriterSchemaFieldNumber))
      request.writer_schema = part.bytes;
    if (!part.IsBytes(Proto::ProtoData::kRowsFieldNumber)) return;
    // Protobuf would merge the two, which no encoder relies on; dropping the first would lose rows.
    if (!request.rows.empty()) valid = false;
    request.rows = part.bytes;
  };
  const auto read_interpretation = [&](const wire::Field& field) {
    auto& [column, use_default] = request.missing_means_default_by_column.emplace_back();
    return ForEachField(field.bytes, [&](const wire::Field& part) {
      if (part.IsBytes(1)) column = part.bytes;
      if (part.number == 2) use_default = part.scalar == Proto::DEFAULT_VALUE;
    });
  };
  const bool whole = ForEachField(bytes, [&](const wire::Field& field) {
    bool read = true;
    if (field.IsBytes(Proto::kWriteStreamFieldNumber)) {
      request.stream = field.bytes;
    } else if (field.IsBytes(Proto::kOffsetFieldNumber)) {
      request.offset = 0;
      read = ForEachField(field.bytes, [&](const wire::Field& value) {
        if (value.number == 1) request.offset = static_cast<int64_t>(value.scalar);
      });
    } else if (field.IsBytes(Proto::kProtoRowsFieldNumber) ||
               field.IsBytes(Proto::kArrowRowsFieldNumber)) {
      request.format =
          field.number == Proto::kProtoRowsFieldNumber ? Format::kProto : Format::kArrow;
      read = ForEachField(field.bytes, read_data);
    } else if (field.IsBytes(Proto::kMissingValueInterpretationsFieldNumber)) {
      read = read_interpretation(field);
    } else if (field.number == Proto::kDefaultMissingValueInterpretationFieldNumber &&
               field.scalar != 0) {
      request.missing_means_default = field.scalar == Proto::DEFAULT_VALUE;
    }
    valid &= read;
  });
  if (whole && valid) return request;
  return InvalidArgument("The request is not a valid AppendRowsRequest.");
}

void StreamOwners::Claim(uint64_t stream, const void* connection) {
  const std::lock_guard lock(mutex_);
  connection_by_stream_[stream] = connection;
}

bool StreamOwners::Owns(uint64_t stream, const void* connection) {
  const std::lock_guard lock(mutex_);
  return connection_by_stream_.try_emplace(stream, connection).first->second == connection;
}

void StreamOwners::Release(uint64_t stream, const void* connection) {
  const std::lock_guard lock(mutex_);
  const auto owner = connection_by_stream_.find(stream);
  if (owner != connection_by_stream_.end() && owner->second == connection)
    connection_by_stream_.erase(owner);
}

Appender::~Appender() {
  if (current_ != nullptr) owners_->Release(current_->name.id, this);
}

absl::Status Appender::Prepare(const AppendRequest& request) {
  if (request.stream.empty() && current_ == nullptr) {
    return InvalidArgument("The first request of an AppendRows connection must set write_stream.");
  }
  if (!request.stream.empty() && (current_ == nullptr || request.stream != current_->spelling)) {
    RETURN_IF_ERROR(SwitchTo(request.stream));
  }
  if (request.missing_means_default) missing_means_default_ = *request.missing_means_default;
  absl::Status status = CheckTable();
  if (status.ok()) status = UseSchema(request);
  return status.ok() ? status : errors::AboutStream(status, current_->spelling);
}

absl::Status Appender::SwitchTo(std::string_view stream) {
  ASSIGN_OR_RETURN(StreamName name, StreamName::Parse(stream));
  if (current_ != nullptr && !(current_->name.is_default() && name.is_default())) {
    return errors::AboutStream(
        InvalidArgument("A connection can switch only between default streams."), stream);
  }
  // A table that was left and has since been made anew is a new destination.
  if (const auto known = destinations_.find(stream);
      known != destinations_.end() && !known->second.table->closed()) {
    current_ = &known->second;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(auto table, TableToWrite(catalog_, name.table));
  if (!name.is_default()) {
    if (const auto found = GetStream(*table, name.id); !found.ok())
      return errors::AboutStream(found.status(), stream);
    owners_->Claim(name.id, this);
  }
  if (destinations_.size() == kMostDestinations) destinations_.clear();
  const uint64_t version = table->schema_version();
  current_ =
      &(destinations_[stream] = {std::string(stream), std::move(name), std::move(table), version});
  return absl::OkStatus();
}

absl::Status Appender::CheckTable() const {
  if (!current_->table->closed()) return absl::OkStatus();
  RETURN_IF_ERROR(TableToWrite(catalog_, current_->name.table).status());
  return errors::EntityNotFound();
}

absl::Status Appender::UseSchema(const AppendRequest& request) {
  Destination& to = *current_;
  const bool format_changed =
      request.format != AppendRequest::Format::kNone && request.format != to.format;
  if (!request.writer_schema.empty() &&
      (format_changed || request.writer_schema != to.writer_schema)) {
    to.format = request.format;
    to.writer_schema = request.writer_schema;
    to.decoder = nullptr;
  } else if (to.writer_schema.empty()) {
    return InvalidArgument("The first request for a stream must set writer_schema.");
  } else if (format_changed) {
    return InvalidArgument("The rows must have the same format as the writer_schema.");
  }
  if (to.decoder != nullptr && to.decoder->table().schema_version == to.table->schema_version())
    return absl::OkStatus();
  const auto compile = to.format == AppendRequest::Format::kProto ? AppendDecoder::ForProto
                                                                  : AppendDecoder::ForArrow;
  ASSIGN_OR_RETURN(to.decoder, compile(to.table->definition(), to.writer_schema));
  return absl::OkStatus();
}

bool Appender::IsSlow(const AppendRequest& request) const {
  return request.size > kLargeRequestBytes || current_->decoder->captures_changes();
}

absl::StatusOr<std::string> Appender::Append(const AppendRequest& request) {
  Destination& to = *current_;
  std::vector<RowError> row_errors;
  const absl::StatusOr<std::optional<int64_t>> offset = Store(request, row_errors);
  api::AppendRowsResponse response;
  response.set_write_stream(to.spelling);
  if (offset.ok()) {
    api::AppendRowsResponse::AppendResult& result = *response.mutable_append_result();
    if (*offset) result.mutable_offset()->set_value(**offset);
    if (ShouldAnnounceSchema())
      *response.mutable_updated_schema() = ToTableSchema(to.decoder->table().fields);
  } else if (!IsInStream(offset.status())) {
    const absl::Status table = CheckTable();
    return errors::AboutStream(table.ok() ? offset.status() : table, to.spelling);
  } else {
    *response.mutable_error() =
        transport::ToWireStatus(errors::AboutStream(offset.status(), to.spelling));
  }
  for (const RowError& error : row_errors) {
    api::RowError& shown = *response.add_row_errors();
    shown.set_index(error.index);
    shown.set_code(api::RowError::FIELDS_ERROR);
    shown.set_message(error.status.message());
  }
  ReleaseMemory(request.size);
  return response.SerializeAsString();
}

// A writer that was between connections at the change is known by its own schema.
bool Appender::ShouldAnnounceSchema() {
  Destination& to = *current_;
  const uint64_t version = to.decoder->table().schema_version;
  const bool first = !std::exchange(to.has_appended, true);
  return std::exchange(to.announced_schema_version, version) != version ||
         (first && version > 0 && to.decoder->IsOutdated());
}

// A decoder keeps as much memory as its largest request needed.
void Appender::ReleaseMemory(size_t request_size) {
  if (request_size > current_->largest_request) {
    kept_bytes_ += request_size - std::exchange(current_->largest_request, request_size);
  }
  if (kept_bytes_ <= kMostKeptBytes) return;
  kept_bytes_ = 0;
  for (auto& [name, destination] : destinations_) {
    destination.decoder = nullptr;
    destination.largest_request = 0;
  }
}

absl::StatusOr<std::optional<int64_t>> Appender::Store(const AppendRequest& request,
                                                       std::vector<RowError>& row_errors) {
  Destination& to = *current_;
  if (request.size > limits::kAppendBytes) return errors::AppendTooLarge(request.size);
  if (request.offset && to.name.is_default())
    return InvalidArgument("An offset cannot be given for the default stream.");
  if (request.offset.value_or(0) < 0) return InvalidArgument("The offset must not be negative.");
  if (!to.name.is_default() && !owners_->Owns(to.name.id, this))
    return errors::ConnectionReplaced();

  const absl::Time now = catalog_.environment().runtime.clock.Now();
  absl::StatusOr<NewRows> decoded = Decode(request, now, row_errors);
  if (!decoded.ok() && !to.name.is_default()) {
    // A writer that replays an offset must learn that it is stored, whatever the rows are now.
    ASSIGN_OR_RETURN(const stored::WriteStream stream, GetStream(*to.table, to.name.id));
    if (absl::Status refusal = CheckAppendable(stream, request.offset); !refusal.ok()) {
      row_errors.clear();
      return refusal;
    }
  }
  ASSIGN_OR_RETURN(NewRows rows, std::move(decoded));
  if (to.decoder->captures_changes()) to.changes_rows = !rows.changes.empty();

  if (!to.name.is_default())
    return AppendToStream(*to.table, to.name.id, request.offset, std::move(rows));
  ASSIGN_OR_RETURN(const auto partition,
                   StreamingPartition(to.decoder->table(), to.name.table, now));
  storage::Batch batch;
  RETURN_IF_ERROR(AppendToTable(*to.table, std::move(rows), partition, batch));
  return std::nullopt;
}

absl::StatusOr<NewRows> Appender::Decode(const AppendRequest& request, absl::Time now,
                                         std::vector<RowError>& row_errors) {
  ASSIGN_OR_RETURN(
      DecodedRows decoded,
      current_->decoder->Decode(
          request.rows, {missing_means_default_, request.missing_means_default_by_column}, now));
  row_errors = decoded.errors.empty() ? CheckChangeTypes(decoded.rows) : std::move(decoded.errors);
  if (!row_errors.empty()) return errors::BadRows();
  if (decoded.rows.count == 0) return errors::NoRows();
  return std::move(decoded.rows);
}

std::vector<RowError> Appender::CheckChangeTypes(const NewRows& rows) const {
  std::vector<RowError> errors;
  if (!current_->decoder->captures_changes()) return errors;
  const bool on_default = current_->name.is_default();
  const bool expected = on_default && current_->changes_rows.value_or(!rows.changes.empty());
  for (int64_t row = 0; row < rows.count && errors.size() < kMostRowErrors; ++row) {
    const bool changes = !rows.changes.empty() && rows.changes[row].kind != Change::Kind::kInsert;
    if (changes == expected) continue;
    errors.push_back(
        {row, InvalidArgument("The given value is not a valid CHANGE_TYPE: ",
                              on_default
                                  ? "a connection cannot mix plain inserts with UPSERT and DELETE."
                                  : "UPSERT and DELETE need the default stream.")});
  }
  return errors;
}

}  // namespace sluice::bigquery
