#include "server/pubsub/iam/iam_service.h"

#include <google/iam/v1/iam_policy.pb.h>

#include "server/iam/policies.h"
#include "server/pubsub/iam/policy_key.h"

namespace sluice::pubsub {

void RegisterIam(transport::MethodTable& table, storage::Store& store, ResourceFinder find) {
  constexpr char kGet[] = "google.iam.v1.IAMPolicy.GetIamPolicy";
  constexpr char kSet[] = "google.iam.v1.IAMPolicy.SetIamPolicy";
  constexpr char kTest[] = "google.iam.v1.IAMPolicy.TestIamPermissions";
  const auto service = std::make_shared<iam::Policies>(
      store, iam::Policies::Rules{"pubsub."},
      [find = std::move(find)](std::string_view name) -> absl::StatusOr<storage::Key> {
        ASSIGN_OR_RETURN(const uint64_t id, find(name));
        return PolicyKey(id);
      });
  // Pub/Sub's routes are not those in the service's own annotations.
  table.AddService("google.iam.v1.IAMPolicy", transport::MethodTable::Rest::kNone);
  table.Add<google::iam::v1::GetIamPolicyRequest>(kGet,
                                                  std::bind_front(&iam::Policies::Get, service));
  table.Add<google::iam::v1::SetIamPolicyRequest>(kSet,
                                                  std::bind_front(&iam::Policies::Set, service));
  table.Add<google::iam::v1::TestIamPermissionsRequest>(
      kTest, std::bind_front(&iam::Policies::Test, service));
  for (const std::string_view collection : {"topics", "subscriptions", "snapshots", "schemas"}) {
    const std::string path = absl::StrCat("/v1/{resource=projects/*/", collection, "/*}:");
    table.AddRestRoute(kGet, "GET", path + "getIamPolicy", "");
    table.AddRestRoute(kSet, "POST", path + "setIamPolicy", "*");
    table.AddRestRoute(kTest, "POST", path + "testIamPermissions", "*");
  }
}

}  // namespace sluice::pubsub
