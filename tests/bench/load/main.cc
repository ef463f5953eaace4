// Runs one workload against a server on this machine and prints its figures, one "NAME VALUE" a
// line.
#include <iostream>

#include <absl/flags/flag.h>
#include <absl/flags/parse.h>

#include "tests/bench/load/load.h"
#include "tests/bench/load/rows.h"

constexpr sluice::bench::Shape kUsual;

ABSL_FLAG(std::string, workload, "", "the workload to run");
ABSL_FLAG(int, grpc_port, 8085, "the server's gRPC port");
ABSL_FLAG(int, rest_port, 8085, "the server's REST port");
ABSL_FLAG(int64_t, count, 100'000, "messages or rows to send at most");
ABSL_FLAG(double, seconds, 1, "how long to send at most");
ABSL_FLAG(size_t, size, kUsual.size, "bytes in a message");
ABSL_FLAG(int, batch, kUsual.batch, "messages in a publish");
ABSL_FLAG(int, keys, kUsual.keys, "ordering keys");
ABSL_FLAG(int, subscriptions, kUsual.subscriptions, "subscriptions that stream");
ABSL_FLAG(int, connections, kUsual.connections, "connections that publish");
ABSL_FLAG(int, columns, kUsual.columns, "columns in a row");
ABSL_FLAG(int, depth, kUsual.depth, "records around the columns");
ABSL_FLAG(int, partitions, kUsual.partitions, "partitions of a partitioned table");
ABSL_FLAG(bool, stores, true, "whether what was sent can be read back");
ABSL_FLAG(std::vector<std::string>, server_pids, {}, "to measure processor time and memory");
ABSL_FLAG(std::string, data_dir, "", "for the workloads that measure disk");

int main(int argc, char** argv) try {
  using namespace sluice::bench;
  absl::ParseCommandLine(argc, argv);
  Options options = {.grpc_port = absl::GetFlag(FLAGS_grpc_port),
                     .rest_port = absl::GetFlag(FLAGS_rest_port),
                     .count = absl::GetFlag(FLAGS_count),
                     .seconds = absl::GetFlag(FLAGS_seconds),
                     .shape = {.size = absl::GetFlag(FLAGS_size),
                               .batch = absl::GetFlag(FLAGS_batch),
                               .keys = absl::GetFlag(FLAGS_keys),
                               .subscriptions = absl::GetFlag(FLAGS_subscriptions),
                               .connections = absl::GetFlag(FLAGS_connections),
                               .columns = absl::GetFlag(FLAGS_columns),
                               .depth = absl::GetFlag(FLAGS_depth),
                               .partitions = absl::GetFlag(FLAGS_partitions)},
                     .stores = absl::GetFlag(FLAGS_stores),
                     .data_dir = absl::GetFlag(FLAGS_data_dir)};
  for (const std::string& pid : absl::GetFlag(FLAGS_server_pids)) {
    options.server_pids.push_back(std::stoi(pid));
  }

  Workloads workloads = PubSubWorkloads();
  workloads.merge(BigQueryWorkloads());
  const std::string name = absl::GetFlag(FLAGS_workload);
  Check(workloads.contains(name), "no workload is named '", name, "'");
  Filler(0, options.shape.size);  // Builds its pool off the clock.
  SetRowShape(options.shape);
  for (const auto& [figure, value] : workloads[name](options)) {
    std::cout << figure << ' ' << value << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
