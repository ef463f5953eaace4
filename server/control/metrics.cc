#include "server/control/metrics.h"

#include <limits>

#include <prometheus/text_serializer.h>

#include "server/common/proto_time.h"
#include "server/transport/errors.h"
#include "sluice/v1/inspection.pb.h"

namespace sluice::control {
namespace {

using prometheus::MetricFamily;
using enum prometheus::MetricType;
using transport::Latencies;

const std::string& NameOf(const v1::SubscriptionStatus& status) { return status.settings().name(); }
const std::string& NameOf(const auto& status) { return status.name(); }

// Makes families that have a sample for each of `resources`.
template <typename Resources>
auto FamiliesOf(const Resources& resources, const char* label,
                std::vector<MetricFamily>& families) {
  return [&, label](std::string_view name, prometheus::MetricType type, const char* help,
                    auto figure) {
    MetricFamily& family =
        families.emplace_back(absl::StrCat("sluice_", label, "_", name), help, type);
    for (const auto& resource : resources) {
      prometheus::ClientMetric& sample = family.metric.emplace_back();
      sample.label = {{label, NameOf(resource)}};
      (type == Counter ? sample.counter.value : sample.gauge.value) =
          static_cast<double>(std::invoke(figure, resource));
    }
  };
}

std::vector<MetricFamily> ResourceFamilies(const v1::ServerStatus& status) {
  const absl::Time now = FromProto(status.now());
  using Subscription = v1::SubscriptionStatus;
  std::vector<MetricFamily> families;
  const auto topics = FamiliesOf(status.topics(), "topic", families);
  topics("published_messages_total", Counter, "Messages published.", &v1::TopicStatus::published);

  const auto subscriptions = FamiliesOf(status.subscriptions(), "subscription", families);
  subscriptions("backlog_messages", Gauge, "Unacknowledged messages, leased or not.",
                &Subscription::backlog);
  subscriptions("leased_messages", Gauge, "Messages out with a consumer.", &Subscription::leased);
  subscriptions(
      "oldest_unacked_age_seconds", Gauge, "The age of the oldest unacknowledged message.",
      [now](const Subscription& entry) {
        if (!entry.has_oldest_unacked_publish_time()) return 0.0;
        return absl::ToDoubleSeconds(now - FromProto(entry.oldest_unacked_publish_time()));
      });
  subscriptions("deliveries_total", Counter, "Messages delivered, repeats included.",
                &Subscription::delivered);
  subscriptions("acked_messages_total", Counter, "Messages acknowledged.", &Subscription::acked);
  subscriptions("dead_lettered_messages_total", Counter, "Messages sent to the dead-letter topic.",
                &Subscription::dead_lettered);
  subscriptions("consumers", Gauge, "Open streams and waiting pulls.", &Subscription::consumers);

  const auto tables = FamiliesOf(status.tables(), "table", families);
  tables("rows", Gauge, "Visible rows, buffered or not.", &v1::TableStatus::rows);
  tables("buffer_rows", Gauge, "Rows in the streaming buffer.", &v1::TableStatus::buffer_rows);
  return families;
}

MetricFamily LatencyFamily(const faults::ApiMethods& methods) {
  MetricFamily family = {"sluice_call_latency_seconds", "The time from a call to its first reply.",
                         Histogram};
  for (const faults::ApiMethod& method : methods.all()) {
    prometheus::ClientMetric sample = {.label = {{"method", method.name}}};
    auto& histogram = sample.histogram;
    for (size_t i = 0; i <= Latencies::kBoundsInMicros.size(); ++i) {
      histogram.sample_count += method.latencies.count(i);
      histogram.bucket.push_back(
          {histogram.sample_count, i < Latencies::kBoundsInMicros.size()
                                       ? static_cast<double>(Latencies::kBoundsInMicros[i]) / 1e6
                                       : std::numeric_limits<double>::infinity()});
    }
    histogram.sample_sum = std::chrono::duration<double>(method.latencies.total()).count();
    if (histogram.sample_count > 0) family.metric.push_back(std::move(sample));
  }
  return family;
}

// A call of GetStatus, whose reply answers a request for the metrics.
class Scrape final : public transport::UnaryCall {
 public:
  Scrape(std::shared_ptr<transport::HttpCall> call, const faults::ApiMethods& methods)
      : call_(std::move(call)), methods_(methods) {}

  std::string_view request() const override { return ""; }

  void Reply(absl::StatusOr<std::string> response) override {
    const absl::StatusOr<v1::ServerStatus> status =
        response.ok() ? transport::ParseRequest<v1::ServerStatus>(*response) : response.status();
    if (!status.ok()) return call_->Reply(transport::ToHttpResponse(status.status()));
    std::vector<MetricFamily> families = ResourceFamilies(*status);
    families.push_back(LatencyFamily(methods_));
    call_->Reply({200, prometheus::TextSerializer().Serialize(families),
                  "text/plain; version=0.0.4; charset=utf-8"});
  }

 private:
  const std::shared_ptr<transport::HttpCall> call_;
  const faults::ApiMethods& methods_;
};

}  // namespace

void AddMetricsRoute(transport::MethodTable& table, const faults::ApiMethods& methods) {
  const transport::MethodTable::Method& get_status = table.method("sluice.v1.Inspection.GetStatus");
  table.AddHttp("GET", "/metrics", [&](std::shared_ptr<transport::HttpCall> call, const auto&) {
    get_status.unary(std::make_shared<Scrape>(std::move(call), methods));
  });
}

}  // namespace sluice::control
