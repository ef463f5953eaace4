// HTTP requests, routed to every service of a server without a port.

#include <condition_variable>
#include <mutex>
#include <optional>

#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "server/common/log.h"
#include "server/control/services.h"
#include "tests/fuzz/fuzz.h"

namespace sluice::fuzz {
namespace {

using transport::HttpResponse;
using Patience = std::chrono::milliseconds;

constexpr Patience kMustAnswer(300'000);

// "METHOD PATH?QUERY", and a body on the next lines.
transport::HttpRequest ParseRequest(std::string_view text) {
  using Halves = std::pair<std::string_view, std::string_view>;
  const auto cut = [](std::string_view whole, char at) -> Halves {
    return absl::StrSplit(whole, absl::MaxSplits(at, 1));
  };
  const auto [line, body] = cut(text, '\n');
  const auto [method, target] = cut(line, ' ');
  const auto [path, query] = cut(target, '?');
  transport::HttpRequest request{
      .method = std::string(method), .path = std::string(path), .body = std::string(body)};
  for (const std::string_view parameter : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const auto [name, value] = cut(parameter, '=');
    request.query.emplace(transport::PercentDecode(name), transport::PercentDecode(value));
  }
  return request;
}

class Call final : public transport::HttpCall {
 public:
  explicit Call(std::string_view text) : request_(ParseRequest(text)) {}

  bool from_client() const override { return true; }
  const transport::HttpRequest& request() const override { return request_; }
  void Reply(HttpResponse response) override {
    const std::lock_guard lock(mutex_);
    if (!reply_) reply_ = std::move(response);
    replied_.notify_all();
  }

  std::optional<HttpResponse> Await(Patience patience) {
    std::unique_lock lock(mutex_);
    replied_.wait_for(lock, patience, [this] { return reply_.has_value(); });
    return reply_;
  }

 private:
  const transport::HttpRequest request_;
  std::mutex mutex_;
  std::condition_variable replied_;
  std::optional<HttpResponse> reply_;
};

// Holds the resources of seeds/rest_resources.txt.
class Server {
 public:
  Server() {
    log::Start(log::Level::kError);
    KeepOffTheNetwork();
    for (const std::string& request : ReadSeeds("rest_resources")) Must(request);
    Must("POST /sluice/v1/projects/p/checkpoints/start:save");
  }

  void Restore() { Must("POST /sluice/v1/projects/p/checkpoints/start:restore"); }

  // Gives up as a client would on a call that is meant to wait.
  std::optional<HttpResponse> Send(const std::shared_ptr<Call>& call, Patience patience) {
    services_->table().Route(call);
    std::optional<HttpResponse> response = call->Await(patience);
    if (!response) call->Cancel();
    return response;
  }

 private:
  void Must(std::string_view request) {
    const auto response = Send(std::make_shared<Call>(request), kMustAnswer);
    Require(response && response->status == 200, request, response ? response->body : "No reply");
  }

  // A changed push endpoint could be anybody's. A config file can hide one from this check.
  void KeepOffTheNetwork() {
    auto& table = const_cast<transport::MethodTable&>(services_->table());
    for (const auto& [name, method] : table.methods()) {
      if (!method.unary) continue;
      const bool is_config = name.ends_with(".ApplyConfig");
      table.AddUnary(name, [is_config, serve = method.unary](const auto& call) {
        const bool may_push = is_config || absl::StrContainsIgnoreCase(call->request(), "http");
        may_push ? call->Reply(InvalidArgument("Not while fuzzing.")) : serve(call);
      });
    }
  }

  const std::unique_ptr<storage::Store> store_ = storage::Store::Open({.in_memory = true}).value();
  const std::unique_ptr<control::Services> services_ =
      control::Services::Open(*store_, {.buffer_time = absl::Seconds(30),
                                        .pull_wait = absl::ZeroDuration(),
                                        .job_timeout = absl::Minutes(1),
                                        .query_memory = 256 << 20,
                                        .bucket_dir = "/nonexistent",
                                        .shut_down = [] {}})
          .value();
};

// Requests, one after another, to a server that has not seen the earlier inputs.
absl::Status RunRest(std::string_view input) {
  static auto& server = *new std::optional<Server>();
  if (!server) server.emplace();
  absl::Status outcome;
  bool changed = false;
  bool controlled = false;  // Fault rules and the clock are no part of a checkpoint.
  for (const std::string_view text : absl::StrSplit(input, kSeparator)) {
    const auto call = std::make_shared<Call>(text);
    const std::string& path = call->request().path;
    const bool may_wait = controlled || path.ends_with(":wait") || path.ends_with(":tail");
    const auto response = server->Send(call, may_wait ? Patience(1000) : kMustAnswer);
    Require(response || may_wait, "a request is answered", text);
    if (response) {
      Require(controlled || response->status != 500, "bad input is no server error",
              response->body);
      Require(!response->content_type.starts_with("application/json") || response->body.empty() ||
                  nlohmann::json::accept(response->body),
              "a reply is JSON", response->body);
      if (response->status >= 400) outcome = InvalidArgument("Refused: ", response->body);
    }
    if (!outcome.ok()) break;
    if (call->request().method == "GET") continue;
    changed = true;
    controlled |= path.starts_with("/sluice/") || path == "/reset";
  }
  if (controlled) {
    server.reset();
  } else if (changed) {
    server->Restore();
  }
  return outcome;
}

}  // namespace

Target RestTarget() {
  return {"rest", RunRest, [] { return ReadSeeds("rest"); }};
}

}  // namespace sluice::fuzz
