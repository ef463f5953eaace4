#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "server/common/project_scope.h"
#include "server/transport/call.h"

namespace sluice::bigquery {

// The streaming calls that a reset has to end. Thread-safe.
class OpenCalls {
 public:
  void Add(std::shared_ptr<transport::Stream> call) {
    const std::lock_guard lock(mutex_);
    names_by_call_.try_emplace(std::move(call));
  }

  // Has the call ended by a reset of any project that owns one of these resources.
  void Tie(const std::shared_ptr<transport::Stream>& call, std::vector<std::string> names) {
    const std::lock_guard lock(mutex_);
    if (const auto open = names_by_call_.find(call); open != names_by_call_.end())
      open->second = std::move(names);
  }

  void Remove(const std::shared_ptr<transport::Stream>& call) {
    const std::lock_guard lock(mutex_);
    names_by_call_.erase(call);
  }

  void Finish(const ProjectScope& project, const absl::Status& status) {
    const auto owned = [&](const std::string& name) { return project.Owns(name); };
    std::vector<std::shared_ptr<transport::Stream>> calls;
    std::unique_lock lock(mutex_);
    for (const auto& [call, names] : names_by_call_) {
      if (project.all() || std::ranges::any_of(names, owned)) calls.push_back(call);
    }
    lock.unlock();
    for (const auto& call : calls) call->Finish(status);
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<std::shared_ptr<transport::Stream>, std::vector<std::string>> names_by_call_;
};

}  // namespace sluice::bigquery
