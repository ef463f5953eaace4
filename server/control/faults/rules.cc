#include "server/control/faults/rules.h"

#include <algorithm>
#include <random>

#include "server/common/fault.h"
#include "server/common/proto_time.h"
#include "server/control/faults/errors.h"
#include "sluice/v1/faults.pb.h"

namespace sluice::control::faults {
namespace {

constexpr size_t kMostRules = 10'000;
constexpr size_t kLongestText = 4096;
constexpr absl::Duration kLongestLatency = absl::Hours(1);

bool Fails(const v1::Fault& fault) {
  return fault.code() != google::rpc::OK || fault.lose_reply() || fault.break_stream();
}

bool Delays(const v1::Fault& fault) { return FromProto(fault.latency()) != absl::ZeroDuration(); }

bool DisturbsDelivery(const v1::Fault& fault) { return fault.duplicate() || fault.shuffle(); }

absl::Status CheckValues(const v1::Fault& fault) {
  if (fault.count() < 0) return InvalidArgument("count must not be negative.");
  if (fault.skip() < 0) return InvalidArgument("skip must not be negative.");
  if (!(fault.probability() >= 0 && fault.probability() <= 1)) {
    return InvalidArgument("probability must be from 0 to 1.");
  }
  if (!google::rpc::Code_IsValid(fault.code())) {
    return InvalidArgument("code ", static_cast<int>(fault.code()), " is not a google.rpc.Code.");
  }
  const absl::Duration latency = FromProto(fault.latency());
  if (latency < absl::ZeroDuration() || latency > kLongestLatency) {
    return InvalidArgument("latency must be from 0 to ", absl::FormatDuration(kLongestLatency),
                           ".");
  }
  if (std::max(fault.message().size(), fault.resource().size()) > kLongestText) {
    return InvalidArgument("message and resource can each have ", kLongestText, " bytes at most.");
  }
  return absl::OkStatus();
}

absl::Status CheckActions(const v1::Fault& fault) {
  const bool hits_calls = Fails(fault) || Delays(fault);
  if (!hits_calls && !DisturbsDelivery(fault)) {
    return InvalidArgument(
        "The rule does nothing: set code, latency, lose_reply, break_stream, duplicate or "
        "shuffle.");
  }
  if (hits_calls && DisturbsDelivery(fault)) {
    return InvalidArgument(
        "duplicate and shuffle cannot share a rule with code, latency, lose_reply or "
        "break_stream.");
  }
  if (fault.break_stream() && (fault.lose_reply() || Delays(fault))) {
    return InvalidArgument("break_stream cannot share a rule with lose_reply or latency.");
  }
  if (!fault.message().empty() && !Fails(fault)) {
    return InvalidArgument("message needs code, lose_reply or break_stream.");
  }
  return absl::OkStatus();
}

absl::Status CheckMethod(const v1::Fault& fault, const ApiMethod& method) {
  const bool push = method.kind == ApiMethod::Kind::kPush;
  if (DisturbsDelivery(fault) && !push && method.name != "Pull" && method.name != "StreamingPull") {
    return InvalidArgument("duplicate and shuffle apply to Pull, StreamingPull and Push, not to ",
                           method.name, ".");
  }
  if (push && !DisturbsDelivery(fault)) {
    return InvalidArgument("Only duplicate and shuffle apply to Push.");
  }
  if (fault.break_stream() && method.kind != ApiMethod::Kind::kStream) {
    return InvalidArgument(
        "break_stream applies to StreamingPull, AppendRows and ReadRows, not to ", method.name,
        ".");
  }
  return absl::OkStatus();
}

// Refuses a rule that no call could match.
absl::Status CheckResource(const v1::Fault& fault, const ApiMethods& methods) {
  if (fault.resource().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::string collections, CollectionsOf(fault.resource()));
  if (DisturbsDelivery(fault) && collections == "topics") collections = "subscriptions";
  const auto could_match = [&](const ApiMethod& method) {
    return (fault.method().empty() || fault.method() == method.name) &&
           CheckMethod(fault, method).ok() && method.Reaches(collections);
  };
  if (std::ranges::any_of(methods.all(), could_match)) return absl::OkStatus();
  return InvalidArgument("The resource ", Quote(fault.resource()), " is not one that ",
                         fault.method().empty() ? "this kind of fault" : fault.method(),
                         " acts on.");
}

}  // namespace

class Rules::Rule {
 public:
  explicit Rule(v1::Fault fault) : fault_(std::move(fault)), random_(fault_.seed()) {}

  const v1::Fault& fault() const { return fault_; }
  bool spent() const { return fault_.count() > 0 && fault_.fired() == fault_.count(); }
  uint64_t Draw() { return random_(); }

  bool Covers(std::string_view method, std::string_view resource) const {
    return (fault_.method().empty() || fault_.method() == method) &&
           IsWithin(resource, fault_.resource());
  }

  bool Covers(const Route& route) const {
    return Covers(route.method, route.subscription) || Covers(route.method, route.topic);
  }

  bool TakeTurn() {
    if (turns_++ < fault_.skip()) return false;
    // The standard distributions differ between libraries, and a seed must not.
    if (fault_.has_probability() &&
        static_cast<double>(Draw() >> 11) * 0x1p-53 >= fault_.probability()) {
      return false;
    }
    fault_.set_fired(fault_.fired() + 1);
    return true;
  }

  absl::Status Error(const ApiMethod& method, std::string_view resource) const {
    if (fault_.code() == google::rpc::RESOURCE_EXHAUSTED) {
      return QuotaExhausted(method, resource, fault_.message());
    }
    const auto code = static_cast<absl::StatusCode>(
        fault_.code() == google::rpc::OK ? google::rpc::UNAVAILABLE : fault_.code());
    if (!fault_.message().empty()) return {code, fault_.message()};
    return {code, absl::StrCat("Sluice's fault rule ", fault_.id(), " failed this call.")};
  }

 private:
  v1::Fault fault_;
  std::mt19937_64 random_;
  int64_t turns_ = 0;
};

Rules::Rules(const ApiMethods& methods) : methods_(methods) {}

Rules::~Rules() = default;

absl::StatusOr<v1::Fault> Rules::Add(v1::Fault fault) {
  RETURN_IF_ERROR(CheckValues(fault));
  if (!fault.method().empty()) {
    ASSIGN_OR_RETURN(const ApiMethod* const method, methods_.Named(fault.method()));
    fault.set_method(method->name);
    RETURN_IF_ERROR(CheckMethod(fault, *method));
  }
  RETURN_IF_ERROR(CheckActions(fault));
  RETURN_IF_ERROR(CheckResource(fault, methods_));

  const std::lock_guard lock(mutex_);
  if (rules_.size() == kMostRules) {
    return absl::FailedPreconditionError(
        absl::StrCat("There are already ", kMostRules, " fault rules: clear some."));
  }
  fault.set_id(absl::StrCat(++last_id_));
  fault.clear_fired();
  rules_.emplace_back(fault);
  any_ = true;
  return fault;
}

v1::ListFaultsResponse Rules::List(std::string_view scope) {
  v1::ListFaultsResponse list;
  const std::lock_guard lock(mutex_);
  for (const Rule& rule : rules_) {
    if (IsWithin(rule.fault().resource(), scope)) *list.add_faults() = rule.fault();
  }
  return list;
}

void Rules::Clear(std::string_view scope) {
  const std::lock_guard lock(mutex_);
  RemoveIf([&](const Rule& rule) { return IsWithin(rule.fault().resource(), scope); });
}

absl::Status Rules::Remove(std::string_view id, std::string_view scope) {
  const std::lock_guard lock(mutex_);
  const size_t removed = RemoveIf([&](const Rule& rule) {
    return rule.fault().id() == id && IsWithin(rule.fault().resource(), scope);
  });
  if (removed > 0) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("There is no fault rule ", Quote(id), "."));
}

size_t Rules::RemoveIf(absl::FunctionRef<bool(const Rule&)> condition) {
  const size_t removed = rules_.remove_if(condition);
  any_ = !rules_.empty();
  return removed;
}

void Rules::Try(absl::FunctionRef<bool(const Rule&)> applies, absl::FunctionRef<void(Rule&)> act) {
  const std::lock_guard lock(mutex_);
  bool spent = false;
  for (Rule& rule : rules_) {
    if (!applies(rule) || !rule.TakeTurn()) continue;
    act(rule);
    spent |= rule.spent();
  }
  if (spent) RemoveIf([](const Rule& rule) { return rule.spent(); });
}

Verdict Rules::Judge(const ApiMethod& method, std::string_view resource) {
  Verdict verdict;
  Try(
      [&](const Rule& rule) {
        const v1::Fault& fault = rule.fault();
        return !fault.break_stream() && !DisturbsDelivery(fault) &&
               (verdict.error.ok() || !Fails(fault)) && rule.Covers(method.name, resource);
      },
      [&](const Rule& rule) {
        verdict.latency += FromProto(rule.fault().latency());
        if (!Fails(rule.fault())) return;
        verdict.error = rule.Error(method, resource);
        verdict.lose_reply = rule.fault().lose_reply();
      });
  return verdict;
}

absl::Status Rules::JudgeOpenStream(const ApiMethod& method, std::string_view resource,
                                    std::string_view id) {
  absl::Status error;
  Try(
      [&](const Rule& rule) {
        return error.ok() && rule.fault().break_stream() &&
               (id.empty() || id == rule.fault().id()) && rule.Covers(method.name, resource);
      },
      [&](const Rule& rule) { error = rule.Error(method, resource); });
  return error;
}

bool Rules::ShouldDuplicate(const Route& route) {
  bool fired = false;
  Try([&](const Rule& rule) { return !fired && rule.fault().duplicate() && rule.Covers(route); },
      [&](const Rule&) { fired = true; });
  return fired;
}

bool Rules::MayShuffle(const Route& route) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      rules_, [&](const Rule& rule) { return rule.fault().shuffle() && rule.Covers(route); });
}

std::optional<uint64_t> Rules::ShuffleSeed(const Route& route) {
  std::optional<uint64_t> seed;
  Try([&](const Rule& rule) { return !seed && rule.fault().shuffle() && rule.Covers(route); },
      [&](Rule& rule) { seed = rule.Draw(); });
  return seed;
}

}  // namespace sluice::control::faults
