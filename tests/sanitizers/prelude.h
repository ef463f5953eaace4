// Comes before every file of a sanitizer build, precompiled.
#pragma once

// Abseil, protobuf and gRPC are prebuilt without sanitizers. Their headers must not learn of one,
// or they would lay out objects and poison memory otherwise than those libraries do.
#include <absl/base/config.h>
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_LEAK_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
#define GRPC_ASAN_SUPPRESSED
#define GRPC_TSAN_SUPPRESSED

// The rest only saves time.
#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>
#include <arrow/array.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <bits/stdc++.h>
#include <google/cloud/bigquery/storage/v1/storage.pb.h>
#include <google/pubsub/v1/pubsub.pb.h>
#include <nlohmann/json.hpp>
