#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "server/bigquery/catalog/catalog.h"
#include "server/bigquery/jobs/jobs.h"
#include "server/transport/call.h"
#include "server/transport/path_template.h"

namespace sluice::bigquery::rest {

class ParkedScans;

// One call of BigQuery's REST API, as its handler sees it.
struct Request {
  Catalog& catalog;
  jobs::Jobs& jobs;
  ParkedScans& parked_scans;
  const transport::HttpRequest& http;
  const transport::PathVariables& path;

  const std::string& project() const { return path.at("project"); }
  DatasetName dataset() const { return {project(), path.at("dataset")}; }
  TableName table() const { return TableName::Of(dataset(), path.at("table")); }

  // A header or query parameter; empty, false or `fallback` if it is absent.
  std::string Header(std::string_view name) const;
  std::string Text(std::string_view name) const;
  absl::StatusOr<bool> Flag(std::string_view name) const;
  absl::StatusOr<int64_t> Count(std::string_view name, int64_t fallback) const;
  std::vector<std::string> List(std::string_view name) const;
  absl::StatusOr<std::string> Choice(std::string_view name,
                                     std::initializer_list<std::string_view> choices) const;

  absl::StatusOr<Json> Body() const;
};

// The JSON of the response. An empty one is sent as 204.
using Response = absl::StatusOr<std::string>;

Response ListProjects(const Request& request);
Response GetServiceAccount(const Request& request);

Response InsertDataset(const Request& request);
Response GetDataset(const Request& request);
Response ListDatasets(const Request& request);
Response UpdateDataset(const Request& request);
Response DeleteDataset(const Request& request);

Response InsertTable(const Request& request);
Response GetTable(const Request& request);
Response ListTables(const Request& request);
Response UpdateTable(const Request& request);
Response DeleteTable(const Request& request);

Response ListRows(const Request& request);
Response InsertAll(const Request& request);

Response ListJobs(const Request& request);
Response CancelJob(const Request& request);
Response DeleteJob(const Request& request);

// These answer through `reply`, perhaps later, unless they return an error.
using Reply = std::function<void(Response)>;
absl::Status InsertJob(const Request& request, Reply reply);
absl::Status GetJob(const Request& request, Reply reply);
absl::Status Query(const Request& request, Reply reply);
absl::Status GetQueryResults(const Request& request, Reply reply);

}  // namespace sluice::bigquery::rest
