#include "server/transport/rest.h"

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <google/protobuf/util/json_util.h>
#include <utf8_validity.h>

#include "server/transport/errors.h"
#include "server/transport/payload.h"

namespace sluice::transport {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::unique_ptr<Message> NewMessage(const Descriptor* type) {
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

// Parameters that every Google API takes, and that ask nothing of the method.
bool IsSystemParameter(std::string_view name) {
  constexpr std::array<std::string_view, 10> kNames = {
      "access_token", "alt",       "callback",   "fields",          "key",
      "oauth_token",  "quotaUser", "uploadType", "upload_protocol", "prettyPrint"};
  return name.starts_with('$') || std::ranges::find(kNames, name) != kNames.end();
}

// Sets the field at a dotted path, spelled in camelCase or snake_case, from its text in a URL.
absl::Status Bind(Message& request, std::string_view path, const std::string& text) {
  if (!utf8_range::IsStructurallyValid(text)) {
    return InvalidArgument("The value of '", path, "' in the URL is not UTF-8.");
  }
  Message* owner = &request;
  const FieldDescriptor* field = nullptr;
  for (const std::string_view name : absl::StrSplit(path, absl::MaxSplits('.', 8))) {
    if (field != nullptr) {
      if (field->message_type() == nullptr || field->is_repeated()) {
        field = nullptr;
        break;
      }
      owner = owner->GetReflection()->MutableMessage(owner, field);
    }
    field = owner->GetDescriptor()->FindFieldByName(name);
    if (field == nullptr) field = owner->GetDescriptor()->FindFieldByCamelcaseName(name);
    if (field == nullptr) break;
  }
  if (field == nullptr) {
    return InvalidArgument("Cannot bind query parameter. Field '", path,
                           "' could not be found in request message.");
  }
  if (field->type() == FieldDescriptor::TYPE_STRING) {
    if (field->is_repeated()) {
      owner->GetReflection()->AddString(owner, field, text);
    } else {
      owner->GetReflection()->SetString(owner, field, text);
    }
    return absl::OkStatus();
  }

  // Numbers, enums, masks and times are spelled as in JSON, so its parser reads them.
  const std::string value =
      field->type() == FieldDescriptor::TYPE_BOOL && (text == "true" || text == "false")
          ? text
          : absl::StrCat("\"", absl::CEscape(text), "\"");
  const std::unique_ptr<Message> parsed = NewMessage(owner->GetDescriptor());
  if (!google::protobuf::util::JsonStringToMessage(
           absl::StrCat("{\"", field->name(), "\":", value, "}"), parsed.get())
           .ok()) {
    return InvalidArgument("Invalid value at '", path, "': \"", text, "\".");
  }
  owner->MergeFrom(*parsed);
  return absl::OkStatus();
}

absl::StatusOr<std::string> BuildRequest(const Descriptor* type, std::string_view body_field,
                                         const HttpRequest& http, const PathVariables& variables) {
  if (http.body.size() > kLargestApiRequest && type->full_name().starts_with("google."))
    return PayloadTooLarge(kLargestApiRequest);
  const std::unique_ptr<Message> request = NewMessage(type);
  if (!body_field.empty() && !absl::StripAsciiWhitespace(http.body).empty()) {
    Message* const body = body_field == "*" ? request.get()
                                            : request->GetReflection()->MutableMessage(
                                                  request.get(), type->FindFieldByName(body_field));
    const absl::Status parsed = google::protobuf::util::JsonStringToMessage(http.body, body);
    if (!parsed.ok()) {
      std::string reason(parsed.message());
      absl::RemoveExtraAsciiWhitespace(&reason);  // The parser pads its messages at random.
      return InvalidArgument("Invalid JSON payload received. ", reason);
    }
  }
  for (const auto& [name, value] : http.query) {
    if (!IsSystemParameter(name)) RETURN_IF_ERROR(Bind(*request, name, value));
  }
  for (const auto& [name, value] : variables) RETURN_IF_ERROR(Bind(*request, name, value));
  return request->SerializeAsString();
}

absl::StatusOr<std::string> ToJson(const Descriptor* type, absl::StatusOr<std::string> response) {
  RETURN_IF_ERROR(response.status());
  const std::unique_ptr<Message> message = NewMessage(type);
  if (!message->ParseFromString(*response)) {
    return absl::InternalError(absl::StrCat("The server made a bad ", type->full_name(), "."));
  }
  std::string json;
  RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(*message, &json));
  return json;
}

class RestCall final : public UnaryCall {
 public:
  RestCall(std::shared_ptr<HttpCall> http, std::string request, const Descriptor* response_type)
      : http_(std::move(http)), request_(std::move(request)), response_type_(response_type) {}

  bool from_client() const override { return http_->from_client(); }
  std::string_view request() const override { return request_; }

  void Reply(absl::StatusOr<std::string> response) override {
    absl::StatusOr<std::string> json = ToJson(response_type_, std::move(response));
    stopwatch.Stop();
    http_->Reply(json.ok() ? HttpResponse{200, *std::move(json)} : ToHttpResponse(json.status()));
  }

 private:
  const std::shared_ptr<HttpCall> http_;
  const std::string request_;
  const Descriptor* const response_type_;
};

}  // namespace

void Transcode(const MethodTable::Method& method, std::string_view body_field,
               std::shared_ptr<HttpCall> call, const PathVariables& variables) {
  absl::StatusOr<std::string> request =
      BuildRequest(method.descriptor->input_type(), body_field, call->request(), variables);
  if (!request.ok()) {
    call->Reply(ToHttpResponse(request.status()));
    return;
  }
  auto rest =
      std::make_shared<RestCall>(call, *std::move(request), method.descriptor->output_type());
  call->OnCancel([weak = std::weak_ptr(rest)] {
    if (const auto waiting = weak.lock()) waiting->Cancel();
  });
  method.unary(std::move(rest));
}

}  // namespace sluice::transport
