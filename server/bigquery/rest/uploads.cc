#include "server/bigquery/rest/uploads.h"

#include <algorithm>
#include <atomic>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "server/bigquery/catalog/settings.h"
#include "server/bigquery/jobs/configuration.h"
#include "server/bigquery/load/file.h"
#include "server/common/status.h"
#include "server/transport/errors.h"
#include "server/transport/payload.h"
#include "server/values/scanner.h"
#include "server/values/text.h"

namespace sluice::bigquery::rest {
namespace {

using transport::HttpResponse;

constexpr int64_t kLargestJob = 10 << 20;
constexpr int64_t kLongestEnding = 4096;  // Of a multipart body, from its last boundary on.
constexpr absl::Duration kIdleSession = absl::Hours(1);
constexpr size_t kMostSessions = 256;  // Each may hold a file open.

absl::StatusOr<Json> ParseJob(std::string_view text) {
  absl::StatusOr<Json> job = ParseJson(text);
  if (job.ok() && job->is_object()) return job;
  return InvalidArgument(
      "Invalid JSON payload received: an upload starts with its job, of at most ", kLargestJob,
      " bytes: ", job.ok() ? "expected an object" : job.status().message(), ".");
}

absl::StatusOr<HttpResponse> StartJob(const Request& request, const Json& job,
                                      std::shared_ptr<const TemporaryFile> file) {
  if (Member(Member(job, "configuration"), "dryRun") == true)
    return NotSupported("a dry run of an upload");
  HttpResponse response;
  RETURN_IF_ERROR(request.jobs.Insert(
      request.project(), job, absl::ZeroDuration(),
      [&](const Json& started) { response.body = started.dump(); }, std::move(file)));
  return response;
}

// body := boundary headers job boundary headers file boundary "--"
absl::StatusOr<HttpResponse> Multipart(const Request& request, const TemporaryFile& body) {
  const std::string type = request.Header("content-type");
  const size_t named = absl::AsciiStrToLower(type).find("boundary=");
  if (!absl::StartsWithIgnoreCase(type, "multipart/") || named == std::string::npos)
    return InvalidArgument(
        "A multipart upload needs Content-Type: multipart/related; boundary=...");
  Scanner in(std::string_view(type).substr(type.find('=', named) + 1));
  const char last = in.Accept('"') ? '"' : ';';
  const std::string boundary = absl::StrCat("--", in.TakeWhile([&](char c) { return c != last; }));

  ASSIGN_OR_RETURN(const std::string head, body.Read(0, kLargestJob));
  const auto past = [&](const std::string& mark, size_t from) {
    const size_t found = head.find(mark, from);
    return found == std::string::npos ? found : found + mark.size();
  };
  const size_t first = past(boundary, 0);
  // bq ends its lines with a bare line feed.
  const std::string newline = first < head.size() && head[first] == '\r' ? "\r\n" : "\n";
  const size_t job_begin = past(newline + newline, first);
  const size_t job_end = head.find(newline + boundary, job_begin);
  const size_t file_begin = past(newline + newline, past(boundary, job_end));
  const int64_t ending_begin = std::max<int64_t>(0, body.size() - kLongestEnding);
  ASSIGN_OR_RETURN(const std::string ending, body.Read(ending_begin, kLongestEnding));
  const size_t closed = ending.rfind(newline + boundary + "--");
  if (file_begin == std::string::npos || closed == std::string::npos)
    return InvalidArgument("Invalid multipart upload: expected two parts, the job and the file.");

  ASSIGN_OR_RETURN(const Json job, ParseJob(head.substr(job_begin, job_end - job_begin)));
  ASSIGN_OR_RETURN(auto file, TemporaryFile::Create());
  RETURN_IF_ERROR(file->Append(body, static_cast<int64_t>(file_begin),
                               ending_begin + static_cast<int64_t>(closed)));
  return StartJob(request, job, std::move(file));
}

struct ContentRange {
  int64_t begin = 0;
  std::optional<int64_t> total;
};

// "bytes " (first "-" last | "*") "/" (total | "*"). Without the header, the body is the file.
absl::StatusOr<ContentRange> ParseRange(std::string_view header, int64_t body_size) {
  if (header.empty()) return ContentRange{0, body_size};
  Scanner in(absl::StripPrefix(header, "bytes "));
  ContentRange range;
  bool valid = body_size == 0;
  if (!in.Accept('*')) {
    range.begin = in.Number(18).value_or(-1);
    valid =
        range.begin >= 0 && in.Accept('-') &&
        (in.Negative() ? -1 : 1) * in.Number(18).value_or(INT64_MAX) == range.begin + body_size - 1;
  }
  valid = valid && in.Accept('/');
  if (!in.Accept('*')) range.total = in.Number(18).value_or(-1);
  if (valid && in.done() && range.total.value_or(INT64_MAX) >= range.begin + body_size)
    return range;
  return InvalidArgument("Invalid Content-Range '", Excerpt(header), "' for a chunk of ", body_size,
                         " bytes.");
}

}  // namespace

struct Uploads::Session {
  std::string project;
  std::atomic<int64_t> used_nanos = 0;
  std::atomic<bool> finished = false;

  std::mutex mutex;
  Json job;
  std::shared_ptr<TemporaryFile> file;
  std::optional<HttpResponse> last_response;  // For a client that missed it.
  Timer expiry;
};

absl::StatusOr<HttpResponse> Uploads::Serve(const Request& request) {
  std::shared_ptr<TemporaryFile> body = request.http.upload;
  if (body == nullptr) return InvalidArgument("The path of an upload starts with /upload/.");
  if (absl::EqualsIgnoreCase(request.Header("content-encoding"), "gzip")) {
    ASSIGN_OR_RETURN(body, load::Gunzip(body));
  }
  // A page can make a browser send a GET, and an empty request would finish an upload.
  if (request.http.method != "GET" && request.http.query.contains("upload_id"))
    return Resume(request, body);
  const std::string type = request.Text("uploadType");
  if (request.http.method == "POST" && type == "multipart") return Multipart(request, *body);
  if (request.http.method == "POST" && type == "resumable") return Begin(request, *body);
  return InvalidArgument(
      "An upload starts with a POST whose uploadType is multipart or resumable.");
}

absl::StatusOr<HttpResponse> Uploads::Begin(const Request& request, const TemporaryFile& body) {
  const auto session = std::make_shared<Session>();
  ASSIGN_OR_RETURN(const std::string text, body.Read(0, kLargestJob));
  ASSIGN_OR_RETURN(session->job, ParseJob(text));
  RETURN_IF_ERROR(
      jobs::ReadConfiguration(Member(session->job, "configuration"), request.project()).status());
  ASSIGN_OR_RETURN(const uint64_t number, request.catalog.environment().store.NewId());
  const std::string id = EncodeId(number);
  session->project = request.project();
  Renew(request, id, *session);
  const std::lock_guard lock(mutex_);
  MakeRoom();
  sessions_[id] = session;
  const char* const scheme =
      request.Header("x-forwarded-proto") == "https" ? "https://" : "http://";
  return HttpResponse{
      .headers = {{"Location", absl::StrCat(scheme, request.Header("host"), request.http.path,
                                            "?uploadType=resumable&upload_id=", id)}}};
}

absl::StatusOr<HttpResponse> Uploads::Resume(const Request& request,
                                             const std::shared_ptr<TemporaryFile>& body) {
  const std::string id = request.Text("upload_id");
  std::unique_lock finding(mutex_);
  const auto found = sessions_.find(id);
  if (found == sessions_.end() || found->second->project != request.project()) {
    return absl::NotFoundError(
        absl::StrCat("Not found: the upload has expired or given way to ", kMostSessions,
                     " newer ones, or the server has restarted or been reset. Start it again."));
  }
  const std::shared_ptr<Session> session = found->second;
  if (request.http.method == "DELETE") {
    sessions_.erase(found);
    return HttpResponse{499};
  }
  finding.unlock();

  const std::lock_guard lock(session->mutex);
  if (session->last_response) return *session->last_response;
  Renew(request, id, *session);
  ASSIGN_OR_RETURN(const ContentRange range,
                   ParseRange(request.Header("content-range"), body->size()));
  const int64_t held = session->file ? session->file->size() : 0;
  if (range.begin > held || range.total.value_or(held) < held) {
    return InvalidArgument("The Content-Range '", request.Header("content-range"),
                           "' does not follow the ", held, " bytes received so far.");
  }
  if (range.total.value_or(range.begin + body->size()) > transport::kLargestUpload)
    return transport::PayloadTooLarge(transport::kLargestUpload);
  if (held == 0) {
    session->file = body;
  } else {
    RETURN_IF_ERROR(session->file->Append(*body, held - range.begin, body->size()));
  }
  if (session->file->size() == range.total) {
    ASSIGN_OR_RETURN(session->last_response, StartJob(request, session->job, session->file));
    session->finished = true;
    session->file = nullptr;
    session->job = nullptr;
    return *session->last_response;
  }
  // Go's client asks for this form, because its HTTP library takes a 308 for a redirect.
  HttpResponse incomplete{308};
  if (request.Header("x-guploader-no-308") == "yes")
    incomplete = {.headers = {{"X-Http-Status-Code-Override", "308"}}};
  if (session->file->size() > 0)
    incomplete.headers["Range"] = absl::StrCat("bytes=0-", session->file->size() - 1);
  return incomplete;
}

void Uploads::Forget(const ProjectScope& project) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sessions_, [&](const auto& entry) { return project.Has(entry.second->project); });
}

// Refusing the newcomer would let abandoned uploads hold up the others for an hour.
void Uploads::MakeRoom() {
  if (sessions_.size() < kMostSessions) return;
  sessions_.erase(std::ranges::min_element(sessions_, {}, [](const auto& entry) {
    return std::pair(!entry.second->finished, entry.second->used_nanos.load());
  }));
}

void Uploads::Renew(const Request& request, const std::string& id, Session& session) {
  Clock& clock = request.catalog.environment().runtime.real_clock;
  session.used_nanos = absl::ToUnixNanos(clock.Now());
  session.expiry = clock.Schedule(clock.Now() + kIdleSession, [weak = weak_from_this(), id] {
    if (const auto uploads = weak.lock()) {
      const std::lock_guard lock(uploads->mutex_);
      uploads->sessions_.erase(id);
    }
  });
}

}  // namespace sluice::bigquery::rest
