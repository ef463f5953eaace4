#pragma once

#include "server/transport/method_table.h"

namespace sluice::bigquery::rest {

// The description of the REST API from which bq, and other dynamic clients, build their calls.
void AddDiscovery(transport::MethodTable& table);

}  // namespace sluice::bigquery::rest
