#pragma once

#include "server/bigquery/catalog/catalog.h"
#include "server/pubsub/table_sink.h"

namespace sluice::bigquery {

// The table side of BigQuery subscriptions.
class Sink final : public pubsub::TableSink {
 public:
  explicit Sink(Catalog& catalog) : catalog_(catalog) {}

  absl::StatusOr<std::unique_ptr<Append>> Begin(std::string_view project, std::string_view dataset,
                                                std::string_view table,
                                                bool drop_unknown_fields) override;

 private:
  Catalog& catalog_;
};

}  // namespace sluice::bigquery
