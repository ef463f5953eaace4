#include "sluice/client.h"

#include <memory>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>
#include <curl/curl.h>
#include <nlohmann/json.hpp>

namespace sluice::client {
namespace {

using nlohmann::json;

constexpr long kConnectSeconds = 10;

std::string ToJson(Client::Duration duration) {
  const int64_t micros = std::abs(duration.count());
  return absl::StrCat(duration.count() < 0 ? "-" : "", micros / 1'000'000, ".",
                      absl::Dec(micros % 1'000'000, absl::kZeroPad6), "s");
}

json Post(const Client& client, std::string_view path, const json& body = json::object()) {
  return json::parse(client.Call("POST", absl::StrCat("/sluice/v1/", path), body.dump()));
}

std::string ProjectPath(std::string_view project) {
  return absl::StrCat("projects/", Escape(project));
}

std::string CheckpointPath(std::string_view project, std::string_view name) {
  return absl::StrCat(ProjectPath(project), "/checkpoints/", Escape(name));
}

Error ErrorIn(const std::string& response, long status, std::string_view address) {
  const json body = json::parse(response, nullptr, /*allow_exceptions=*/false);
  if (body.contains("error") && body["error"].is_object()) {
    return {body["error"].value("status", "UNKNOWN"), body["error"].value("message", "")};
  }
  return {"UNKNOWN", absl::StrCat(address, " answered HTTP ", status, ", and not as Sluice does.")};
}

}  // namespace

std::string Escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("/-_.~", c)) {
      escaped += c;
    } else {
      absl::StrAppend(&escaped, "%", absl::Hex(static_cast<uint8_t>(c), absl::kZeroPad2));
    }
  }
  return escaped;
}

std::string Client::Call(std::string_view method, std::string_view path, std::string_view body,
                         Duration timeout) const {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const curl_write_callback collect = [](char* bytes, size_t, size_t count, void* target) {
    static_cast<std::string*>(target)->append(bytes, count);
    return count;
  };
  std::string response;
  CURL* const curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, absl::StrCat("http://", address_, path).c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, std::string(method).c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>((timeout.count() + 999) / 1000));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response);
  if (!body.empty()) {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is set above.
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
  }
  const CURLcode result = curl_easy_perform(curl);
  if (result != CURLE_OK) {
    const bool late = result == CURLE_OPERATION_TIMEDOUT && timeout != Duration::zero();
    throw Error(late ? "DEADLINE_EXCEEDED" : Error::kUnreachable,
                absl::StrCat("No answer from ", address_, ": ", curl_easy_strerror(result), "."));
  }
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) throw ErrorIn(response, status, address_);
  return response;
}

std::chrono::time_point<std::chrono::system_clock, Client::Duration> Client::Now() const {
  const std::string text = json::parse(Call("GET", "/sluice/v1/clock")).at("now");
  absl::Time now;
  std::string problem;
  if (!absl::ParseTime(absl::RFC3339_full, text, &now, &problem)) throw Error("UNKNOWN", problem);
  return decltype(Now())(Duration(absl::ToUnixMicros(now)));
}

void Client::AdvanceClock(Duration duration) const {
  Post(*this, "clock:advance", {{"duration", ToJson(duration)}});
}

void Client::FreezeClock() const { Post(*this, "clock:freeze"); }

void Client::ResumeClock() const { Post(*this, "clock:resume"); }

std::string Client::AddFault(const Fault& fault) const {
  json rule = {{"method", fault.method},
               {"resource", fault.resource},
               {"count", fault.count},
               {"skip", fault.skip},
               {"seed", std::to_string(fault.seed)},
               {"message", fault.message},
               {"loseReply", fault.lose_reply},
               {"breakStream", fault.break_stream},
               {"duplicate", fault.duplicate},
               {"shuffle", fault.shuffle}};
  if (!fault.code.empty()) rule["code"] = fault.code;
  if (fault.probability) rule["probability"] = *fault.probability;
  if (fault.latency != Duration::zero()) rule["latency"] = ToJson(fault.latency);
  return Post(*this, "faults", rule).at("id");
}

void Client::RemoveFault(std::string_view id) const {
  Call("DELETE", "/sluice/v1/faults/" + Escape(id));
}

void Client::ClearFaults(std::string_view project) const {
  Call("DELETE", "/sluice/v1/faults" + (project.empty() ? "" : "?project=" + ProjectPath(project)));
}

void Client::Reset(std::string_view project) const { Post(*this, ProjectPath(project) + ":reset"); }

void Client::ResetAll() const { Call("POST", "/reset"); }

void Client::Extract(std::string_view project) const {
  Post(*this, ProjectPath(project) + ":extract");
}

void Client::SaveCheckpoint(std::string_view project, std::string_view name) const {
  Post(*this, CheckpointPath(project, name) + ":save");
}

void Client::RestoreCheckpoint(std::string_view project, std::string_view name) const {
  Post(*this, CheckpointPath(project, name) + ":restore");
}

void Client::DeleteCheckpoint(std::string_view project, std::string_view name) const {
  Call("DELETE", "/sluice/v1/" + CheckpointPath(project, name));
}

void Client::WaitUntilDrained(std::string_view subscription, Duration timeout) const {
  Post(*this, Escape(subscription) + ":wait", {{"timeout", ToJson(timeout)}});
}

int64_t Client::WaitForRows(std::string_view table, int64_t rows, Duration timeout) const {
  const json request = {{"rows", std::to_string(rows)}, {"timeout", ToJson(timeout)}};
  return std::stoll(Post(*this, Escape(table) + ":wait", request).value("rows", "0"));
}

}  // namespace sluice::client
