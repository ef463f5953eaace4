#include "server/iam/policies.h"

#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <google/iam/v1/iam_policy.pb.h>
#include <google/protobuf/util/json_util.h>

#include "server/common/fault.h"
#include "server/common/status.h"

namespace sluice::iam {
namespace {

using google::iam::v1::GetIamPolicyRequest;
using google::iam::v1::Policy;
using google::iam::v1::SetIamPolicyRequest;
using google::iam::v1::TestIamPermissionsRequest;
using google::iam::v1::TestIamPermissionsResponse;

constexpr std::string_view kUnsetEtag("\x00\x20\x01", 3);  // "ACAB" in base64.
constexpr size_t kMaxPrincipals = 1500;

absl::Status CheckVersion(int version) {
  if (version == 0 || version == 1 || version == 3) return absl::OkStatus();
  return InvalidArgument("Invalid policy version ", version, ". It must be 0, 1 or 3.");
}

absl::Status CheckRole(std::string_view role) {
  const bool custom = (role.starts_with("projects/") || role.starts_with("organizations/")) &&
                      absl::StrContains(role, "/roles/");
  if ((custom || role.starts_with("roles/")) && !role.ends_with('/')) return absl::OkStatus();
  return InvalidArgument("Role ", Quote(role), " is not supported for this resource.");
}

// IAM stores addresses in lower case.
absl::StatusOr<std::string> NormalMember(std::string_view member) {
  if (member == "allUsers" || member == "allAuthenticatedUsers") return std::string(member);
  for (const std::string_view kind : {"user:", "serviceAccount:", "group:", "domain:"}) {
    if (member.starts_with(kind) && member != kind) {
      return absl::StrCat(kind, absl::AsciiStrToLower(member.substr(kind.size())));
    }
  }
  for (const std::string_view kind : {"principal://", "principalSet://", "deleted:",
                                      "projectOwner:", "projectEditor:", "projectViewer:"}) {
    if (member.starts_with(kind)) return std::string(member);
  }
  return InvalidArgument("The member ", Quote(member),
                         " is of an unknown type. Please set a valid type prefix for the member.");
}

// One binding per role and condition that has members, and each member once.
absl::StatusOr<Policy> NormalPolicy(const Policy& given, const Policies::Rules& rules) {
  RETURN_IF_ERROR(CheckVersion(given.version()));
  if (!rules.is_project && !given.audit_configs().empty())
    return NotSupported("audit_configs in a policy");
  std::map<std::pair<std::string_view, std::string>, std::set<std::string>> members_by_grant;
  size_t principals = 0;
  for (const auto& binding : given.bindings()) {
    RETURN_IF_ERROR(CheckRole(binding.role()));
    const std::string condition = binding.condition().SerializeAsString();
    if (!condition.empty() && !rules.is_project)
      return InvalidArgument("This resource does not take a binding with a condition.");
    if (!condition.empty() && given.version() != 3)
      return InvalidArgument("A policy with a condition must have version 3.");
    for (const std::string& member : binding.members()) {
      ASSIGN_OR_RETURN(std::string normal, NormalMember(member));
      if (members_by_grant[{binding.role(), condition}].insert(std::move(normal)).second &&
          ++principals > kMaxPrincipals) {
        return InvalidArgument("A policy holds at most ", kMaxPrincipals, " principals.");
      }
    }
  }
  Policy policy;
  policy.set_version(1);
  *policy.mutable_audit_configs() = given.audit_configs();
  for (const auto& [grant, members] : members_by_grant) {
    auto& binding = *policy.add_bindings();
    binding.set_role(grant.first);
    binding.mutable_members()->Assign(members.begin(), members.end());
    if (!grant.second.empty() && binding.mutable_condition()->ParseFromString(grant.second))
      policy.set_version(3);
  }
  return policy;
}

template <typename Request, typename Function>
absl::StatusOr<std::string> InJson(std::string_view resource, std::string_view body,
                                   Function function) {
  Request request;
  if (!absl::StripAsciiWhitespace(body).empty()) {
    const absl::Status parsed = google::protobuf::util::JsonStringToMessage(body, &request);
    if (!parsed.ok())
      return InvalidArgument("Invalid JSON payload received. ", Shorten(parsed.message()));
  }
  request.set_resource(resource);
  ASSIGN_OR_RETURN(const auto response, function(request));
  std::string json;
  RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(response, &json));
  return json;
}

}  // namespace

absl::StatusOr<Policy> Policies::Get(const GetIamPolicyRequest& request) const {
  RETURN_IF_ERROR(CheckVersion(request.options().requested_policy_version()));
  ASSIGN_OR_RETURN(const storage::Key key, find_(request.resource()));
  return Read(key);
}

absl::StatusOr<Policy> Policies::Set(const SetIamPolicyRequest& request) {
  ASSIGN_OR_RETURN(const storage::Key key, find_(request.resource()));
  if (!request.has_policy()) return InvalidArgument("A policy is required.");
  ASSIGN_OR_RETURN(Policy policy, NormalPolicy(request.policy(), rules_));
  const auto& mask = request.update_mask().paths();
  for (const std::string& path : mask) {
    if (path != "bindings" && path != "etag" && path != "version" && path != "audit_configs") {
      return InvalidArgument("Invalid update_mask path ", Quote(path), ".");
    }
  }

  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const Policy current, Read(key));
  if (const std::string& etag = request.policy().etag(); !etag.empty() && etag != current.etag()) {
    return absl::AbortedError(
        "There were concurrent policy changes. Please retry the whole read-modify-write with "
        "exponential backoff.");
  }
  if (!mask.empty() && std::ranges::find(mask, "bindings") == mask.end()) {
    *policy.mutable_bindings() = current.bindings();
    policy.set_version(std::max(current.version(), 1));
  }
  if (std::ranges::find(mask, "audit_configs") == mask.end())
    *policy.mutable_audit_configs() = current.audit_configs();
  ASSIGN_OR_RETURN(const uint64_t serial, store_.NewId());
  policy.set_etag(absl::StrCat(absl::Hex(serial, absl::kZeroPad8)));
  RETURN_IF_ERROR(store_.Put(key, policy.SerializeAsString()));

  // A delete that ran since the first look has missed this policy.
  if (const auto now = find_(request.resource());
      !now.ok() || std::string_view(*now) != std::string_view(key)) {
    storage::Batch batch;
    batch.Delete(key);
    RETURN_IF_ERROR(store_.Write(batch));
  }
  return policy;
}

absl::StatusOr<TestIamPermissionsResponse> Policies::Test(
    const TestIamPermissionsRequest& request) const {
  RETURN_IF_ERROR(find_(request.resource()).status());
  for (const std::string& permission : request.permissions()) {
    if (!permission.starts_with(rules_.permission_prefix) || absl::StrContains(permission, '*')) {
      return InvalidArgument("Permission ", Quote(permission), " is not valid for this resource.");
    }
  }
  TestIamPermissionsResponse response;
  *response.mutable_permissions() = request.permissions();
  return response;
}

absl::StatusOr<std::string> Policies::Answer(std::string_view resource, std::string_view verb,
                                             std::string_view body) {
  if (verb == "getIamPolicy")
    return InJson<GetIamPolicyRequest>(resource, body, std::bind_front(&Policies::Get, this));
  if (verb == "setIamPolicy")
    return InJson<SetIamPolicyRequest>(resource, body, std::bind_front(&Policies::Set, this));
  return InJson<TestIamPermissionsRequest>(resource, body, std::bind_front(&Policies::Test, this));
}

absl::StatusOr<Policy> Policies::Read(const storage::Key& key) const {
  ASSIGN_OR_RETURN(const std::optional<std::string> stored, store_.Get(key));
  if (stored) return storage::ParseRecord<Policy>(*stored);
  Policy unset;
  unset.set_etag(kUnsetEtag);
  return unset;
}

}  // namespace sluice::iam
