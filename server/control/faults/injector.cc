#include "server/control/faults/injector.h"

#include "server/common/fault.h"
#include "server/control/faults/errors.h"
#include "sluice/v1/faults.pb.h"

namespace sluice::control::faults {
namespace {

using transport::HttpCall;
using transport::UnaryCall;

constexpr size_t kMostSessions = 10'000;

// Stands in for a call, and hands the service's reply to a function.
template <typename Call, typename Response>
class Diverted final : public Call {
 public:
  static std::shared_ptr<Call> From(const std::shared_ptr<Call>& call,
                                    std::function<void(Response)> on_reply) {
    auto diverted = std::make_shared<Diverted>(call, std::move(on_reply));
    call->OnCancel([weak = std::weak_ptr(diverted)] {
      if (const auto waiting = weak.lock()) waiting->Cancel();
    });
    return diverted;
  }

  Diverted(std::shared_ptr<Call> call, std::function<void(Response)> on_reply)
      : call_(std::move(call)), on_reply_(std::move(on_reply)) {}

  decltype(std::declval<Call>().request()) request() const override { return call_->request(); }
  void Reply(Response response) override { on_reply_(std::move(response)); }

 private:
  const std::shared_ptr<Call> call_;
  const std::function<void(Response)> on_reply_;
};

// `serve` carries a call out, and `failure` is the verdict's error as a reply.
template <typename Call, typename Response, typename Serve>
void Enforce(const Verdict& verdict, Delays& delays, const std::shared_ptr<Call>& call, Serve serve,
             Response failure) {
  if (verdict.error.ok()) {
    return delays.After(verdict.latency, *call, [call, serve] { serve(call); });
  }
  const auto fail = [&delays, latency = verdict.latency, call, failure] {
    delays.After(latency, *call, [call, failure] { call->Reply(failure); });
  };
  if (!verdict.lose_reply) return fail();
  serve(Diverted<Call, Response>::From(call, [fail](const Response&) { fail(); }));
}

absl::Status CheckScope(std::string_view project) {
  const absl::StatusOr<std::string> collections = CollectionsOf(project);
  if (project.empty() || (collections.ok() && collections->empty())) return absl::OkStatus();
  return InvalidArgument("The project ", Quote(project), " is not a name such as projects/P.");
}

}  // namespace

Injector::Injector(Runtime& runtime)
    : delays_(runtime), streams_(rules_, delays_, std::bind_front(&Injector::Resolve, this)) {}

void Injector::Register(transport::MethodTable& table) {
  methods_.Gather(table);
  for (ApiMethod& method : methods_.all()) {
    if (method.kind == ApiMethod::Kind::kUnary) {
      transport::UnaryHandler handler = table.method(method.full_name).unary;
      if (method.name == "CreateReadSession") handler = NoteSessions(std::move(handler));
      table.AddUnary(method.full_name, Guard(method, std::move(handler)));
    } else if (method.kind == ApiMethod::Kind::kStream) {
      table.AddStream(method.full_name,
                      [this, &method, open = table.method(method.full_name).stream](
                          std::shared_ptr<transport::Stream> stream) {
                        open(streams_.Wrap(method, std::move(stream)));
                      });
    }
  }
  table.WrapRoutes([this](transport::HttpHandler handler) { return Guard(std::move(handler)); });
  AddService(table);
}

void Injector::AddService(transport::MethodTable& table) {
  table.AddService("sluice.v1.Faults");
  table.Add<v1::Fault>("sluice.v1.Faults.CreateFault", [this](v1::Fault fault) {
    absl::StatusOr<v1::Fault> added = rules_.Add(std::move(fault));
    if (added.ok() && added->break_stream()) streams_.Break(added->id());
    return added;
  });
  table.Add<v1::ListFaultsRequest>(
      "sluice.v1.Faults.ListFaults",
      [this](const v1::ListFaultsRequest& request) -> absl::StatusOr<v1::ListFaultsResponse> {
        RETURN_IF_ERROR(CheckScope(request.project()));
        return rules_.List(request.project());
      });
  table.Add<v1::ClearFaultsRequest>("sluice.v1.Faults.ClearFaults",
                                    [this](const v1::ClearFaultsRequest& request) {
                                      RETURN_IF_ERROR(CheckScope(request.project()));
                                      if (!request.id().empty())
                                        return rules_.Remove(request.id(), request.project());
                                      rules_.Clear(request.project());
                                      return absl::OkStatus();
                                    });
}

transport::UnaryHandler Injector::Guard(ApiMethod& method, transport::UnaryHandler handler) {
  return [this, &method, handler = std::move(handler)](std::shared_ptr<UnaryCall> call) {
    if (!call->from_client()) return handler(std::move(call));
    call->stopwatch.Start(method.latencies);
    if (!rules_.any()) return handler(std::move(call));
    const Verdict verdict = rules_.Judge(method, Resolve(method, call->request()));
    absl::StatusOr<std::string> failure;
    if (!verdict.error.ok()) failure = verdict.error;
    Enforce(verdict, delays_, call, std::cref(handler), std::move(failure));
  };
}

transport::HttpHandler Injector::Guard(transport::HttpHandler handler) {
  return [this, handler = std::move(handler)](std::shared_ptr<HttpCall> call,
                                              transport::PathVariables path) {
    ApiMethod* const method = call->from_client() ? methods_.CalledBy(call->request()) : nullptr;
    if (method != nullptr) call->stopwatch.Start(method->latencies);
    if (method == nullptr || !rules_.any()) return handler(std::move(call), std::move(path));
    const Verdict verdict = rules_.Judge(*method, ResourceOf(call->request()));
    Enforce(
        verdict, delays_, call,
        [&handler, path](std::shared_ptr<HttpCall> served) { handler(std::move(served), path); },
        verdict.error.ok() ? transport::HttpResponse() : ToBigQueryError(verdict.error));
  };
}

transport::UnaryHandler Injector::NoteSessions(transport::UnaryHandler create_session) {
  using Response = absl::StatusOr<std::string>;
  return [this, create = std::move(create_session)](const std::shared_ptr<UnaryCall>& call) {
    create(Diverted<UnaryCall, Response>::From(call, [this, call](Response session) {
      if (session.ok()) {
        constexpr uint32_t kName = 1;
        constexpr uint32_t kTable = 6;
        const std::lock_guard lock(sessions_mutex_);
        sessions_and_tables_.emplace_front(FieldOf(*session, kName), FieldOf(*session, kTable));
        if (sessions_and_tables_.size() > kMostSessions) sessions_and_tables_.pop_back();
      }
      call->Reply(std::move(session));
    }));
  };
}

std::string Injector::Resolve(const ApiMethod& method, std::string_view request) {
  std::string resource = ResourceOf(method, request);
  if (method.name != "ReadRows" && method.name != "SplitReadStream") return resource;
  const std::lock_guard lock(sessions_mutex_);
  for (const auto& [session, table] : sessions_and_tables_) {
    if (IsWithin(resource, session)) return table;
  }
  return resource;
}

}  // namespace sluice::control::faults
