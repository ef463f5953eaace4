#pragma once

#include "server/control/faults/api_methods.h"
#include "server/transport/method_table.h"

namespace sluice::control {

// Adds GET /metrics, in Prometheus's text format. The table must have sluice.v1.Inspection.
void AddMetricsRoute(transport::MethodTable& table, const faults::ApiMethods& methods);

}  // namespace sluice::control
