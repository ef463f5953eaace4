#include "server/bigquery/errors.h"

#include <google/cloud/bigquery/storage/v1/storage.pb.h>

#include "server/bigquery/limits.h"
#include "server/common/status.h"
#include "server/values/text.h"

namespace sluice::bigquery::errors {
namespace {

using google::cloud::bigquery::storage::v1::StorageError;

constexpr std::string_view kReasonPayload = "sluice/reason";

absl::Status WithCode(absl::Status error, StorageError::StorageErrorCode code,
                      std::string_view detail_message = "") {
  StorageError detail;
  detail.set_code(code);
  detail.set_error_message(detail_message.empty() ? error.message() : detail_message);
  return WithDetail(std::move(error), detail);
}

// Java reads both numbers out of this text, and needs the second to end it.
std::string OffsetMessage(std::string_view place, int64_t expected, int64_t received) {
  return absl::StrCat("The offset is ", place, " stream, expected offset ", expected, ", received ",
                      received);
}

}  // namespace

absl::Status DatasetNotFound(const DatasetName& name) {
  return absl::NotFoundError("Not found: Dataset " + name.Id());
}

absl::Status TableNotFound(const TableName& name) {
  return absl::NotFoundError("Not found: Table " + name.Id());
}

absl::Status DatasetExists(const DatasetName& name) {
  return absl::AlreadyExistsError("Already Exists: Dataset " + name.Id());
}

absl::Status TableExists(const TableName& name) {
  return absl::AlreadyExistsError("Already Exists: Table " + name.Id());
}

absl::Status DatasetInUse(const DatasetName& name) {
  return WithReason("resourceInUse", absl::StrCat("Dataset ", name.Id(), " is still in use"));
}

absl::Status WithReason(std::string_view reason, std::string_view message) {
  absl::Status error = absl::InvalidArgumentError(message);
  error.SetPayload(kReasonPayload, absl::Cord(reason));
  return error;
}

absl::Status StaleEtag() { return absl::FailedPreconditionError("Precondition check failed."); }

std::string ReasonOf(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kNotFound:
      return "notFound";
    case absl::StatusCode::kAlreadyExists:
      return "duplicate";
    case absl::StatusCode::kFailedPrecondition:
      return "conditionNotMet";
    case absl::StatusCode::kResourceExhausted:  // Clients would retry an internalError for minutes.
      return "quotaExceeded";
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kUnimplemented:
      return std::string(error.GetPayload(kReasonPayload).value_or(absl::Cord("invalid")));
    default:
      return "internalError";
  }
}

absl::Status CannotWriteTable(const TableName& name) {
  return absl::PermissionDeniedError(
      absl::StrCat("Permission 'TABLES_UPDATE_DATA' denied on resource '", name.Path(),
                   "' (or it may not exist)."));
}

absl::Status EntityNotFound() { return absl::NotFoundError("Requested entity was not found."); }

absl::Status StreamNotFound() { return WithCode(EntityNotFound(), StorageError::STREAM_NOT_FOUND); }

absl::Status StreamFinalized() {
  return WithCode(InvalidArgument("Stream has been finalized and cannot be appended"),
                  StorageError::STREAM_FINALIZED);
}

absl::Status StreamNotFinalized() {
  return WithCode(InvalidArgument("Stream is not finalized"), StorageError::INVALID_STREAM_STATE);
}

absl::Status StreamNotPending() {
  return WithCode(InvalidArgument("Only a PENDING stream can be committed"),
                  StorageError::INVALID_STREAM_TYPE);
}

absl::Status StreamAlreadyCommitted() {
  return WithCode(InvalidArgument("Stream is already committed"),
                  StorageError::STREAM_ALREADY_COMMITTED);
}

absl::Status OffsetAlreadyExists(int64_t expected, int64_t received) {
  return WithCode(absl::AlreadyExistsError(OffsetMessage("within", expected, received)),
                  StorageError::OFFSET_ALREADY_EXISTS);
}

absl::Status OffsetOutOfRange(int64_t expected, int64_t received) {
  return WithCode(absl::OutOfRangeError(OffsetMessage("beyond", expected, received)),
                  StorageError::OFFSET_OUT_OF_RANGE);
}

absl::Status FlushBeyondEnd(int64_t offset) {
  return absl::OutOfRangeError(absl::StrCat("Offset ", offset, " is beyond the end of the stream"));
}

absl::Status AlreadyFlushed(int64_t offset, int64_t flushed) {
  return absl::AlreadyExistsError(
      absl::StrCat("Offset ", offset, " is behind the stream's flushed offset ", flushed));
}

absl::Status ExtraFields(std::string_view names) {
  return WithCode(
      InvalidArgument("Input schema has more fields than BigQuery schema, extra fields: '", names,
                      "'"),
      StorageError::SCHEMA_MISMATCH_EXTRA_FIELDS,
      "Schema mismatch due to extra fields in user schema");
}

absl::Status BadRows() {
  return InvalidArgument(
      "Errors found while processing rows. Please refer to the row_errors field for details. The "
      "list may not be complete because of the size limitations.");
}

absl::Status NoRows() { return InvalidArgument("Rows must be specified."); }

absl::Status AppendTooLarge(size_t size) {
  return InvalidArgument("AppendRows request too large: ", size, " limit ", limits::kAppendBytes);
}

absl::Status ConnectionIdle() {
  return absl::AbortedError(absl::StrCat("Closing the stream because it has been inactive for ",
                                         absl::ToInt64Seconds(limits::kIdleConnection),
                                         " seconds."));
}

absl::Status ConnectionReplaced() {
  return absl::AbortedError(
      "A newer connection is appending to this stream, and a stream allows only one.");
}

std::string StorageErrorOf(const absl::Status& error) {
  static const std::string url = "type.googleapis.com/" + std::string(StorageError().GetTypeName());
  return std::string(error.GetPayload(url).value_or(absl::Cord()));
}

absl::Status AboutStream(const absl::Status& error, std::string_view stream) {
  absl::Status named(error.code(), absl::StrCat(error.message(), " Entity: ", stream));
  StorageError detail;
  const std::string serialized = StorageErrorOf(error);
  if (serialized.empty() || !detail.ParseFromString(serialized)) return named;
  detail.set_entity(stream);
  return WithDetail(std::move(named), detail);
}

}  // namespace sluice::bigquery::errors
