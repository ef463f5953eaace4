#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include <absl/status/statusor.h>

#include "server/bigquery/rest/request.h"
#include "server/common/project_scope.h"

namespace sluice::bigquery::rest {

// jobs.insert with a file: Google's multipart and resumable upload protocols. Thread-safe.
class Uploads : public std::enable_shared_from_this<Uploads> {
 public:
  absl::StatusOr<transport::HttpResponse> Serve(const Request& request);
  void Forget(const ProjectScope& project);

 private:
  struct Session;

  absl::StatusOr<transport::HttpResponse> Begin(const Request& request, const TemporaryFile& body);
  absl::StatusOr<transport::HttpResponse> Resume(const Request& request,
                                                 const std::shared_ptr<TemporaryFile>& body);
  // Forgets the session unless this is called again in time.
  void Renew(const Request& request, const std::string& id, Session& session);

  void MakeRoom();

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;
};

}  // namespace sluice::bigquery::rest
