#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "storage/store.h"

namespace google::iam::v1 {
class GetIamPolicyRequest;
class Policy;
class SetIamPolicyRequest;
class TestIamPermissionsRequest;
class TestIamPermissionsResponse;
}  // namespace google::iam::v1

namespace sluice::iam {

// The IAM policies of one service's resources, which are stored and not enforced. Thread-safe.
class Policies {
 public:
  struct Rules {
    std::string_view permission_prefix;
    bool is_project = false;  // Only a project's policy takes conditions and audit configs.
  };
  // Where the policy of the resource with this full name is kept, or the error for the client.
  // Whoever deletes the resource deletes that key.
  using Finder = std::function<absl::StatusOr<storage::Key>(std::string_view name)>;

  Policies(storage::Store& store, Rules rules, Finder find)
      : store_(store), rules_(rules), find_(std::move(find)) {}

  absl::StatusOr<google::iam::v1::Policy> Get(
      const google::iam::v1::GetIamPolicyRequest& request) const;
  absl::StatusOr<google::iam::v1::Policy> Set(const google::iam::v1::SetIamPolicyRequest& request);
  absl::StatusOr<google::iam::v1::TestIamPermissionsResponse> Test(
      const google::iam::v1::TestIamPermissionsRequest& request) const;

  // The same in JSON, for POST RESOURCE:VERB.
  static constexpr std::string_view kVerbs[] = {"getIamPolicy", "setIamPolicy",
                                                "testIamPermissions"};
  absl::StatusOr<std::string> Answer(std::string_view resource, std::string_view verb,
                                     std::string_view body);

 private:
  absl::StatusOr<google::iam::v1::Policy> Read(const storage::Key& key) const;

  storage::Store& store_;
  const Rules rules_;
  const Finder find_;
  std::mutex mutex_;  // Makes comparing the etag and writing one step.
};

}  // namespace sluice::iam
