#include "server/pubsub/transform/udf.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "server/common/fault.h"
#include "server/common/status.h"

namespace sluice::pubsub {
namespace {

constexpr size_t kMaxResultBytes = size_t{10} << 20;
constexpr size_t kLongestErrorType = 9;  // "Reference"
constexpr size_t kMaxHoardedBytes = size_t{16} << 20;

// The engine writes half a surrogate pair as three bytes that are not UTF-8.
void ReplaceLoneSurrogates(std::string& text) {
  for (size_t at = text.find('\xED'); at != std::string::npos; at = text.find('\xED', at + 3)) {
    if (static_cast<uint8_t>(text[at + 1]) >= 0xA0) text.replace(at, 3, "\uFFFD");
  }
}

std::string_view KindOf(JSContext* js, JSValue value) {
  if (JS_IsUndefined(value)) return "undefined";
  if (JS_IsNull(value)) return "null";
  if (JS_IsString(value)) return "a string";
  if (JS_IsNumber(value)) return "a number";
  if (JS_IsBool(value)) return "a boolean";
  if (JS_IsSymbol(value)) return "a symbol";
  if (!JS_IsObject(value)) return "a BigInt";
  if (JS_IsFunction(js, value)) return "a function";
  if (static_cast<int>(JS_PromiseState(js, value)) >= 0) return "a promise";
  return JS_IsArray(js, value) != 0 ? "an array" : "an object";
}

bool IsPlainObject(JSContext* js, JSValue value) { return KindOf(js, value) == "an object"; }

}  // namespace

absl::StatusOr<std::unique_ptr<Udf>> Udf::Load(const std::string& name, const std::string& code) {
  std::unique_ptr<Udf> udf(new Udf(name, code));
  RETURN_IF_ERROR(udf->Run([&] { return udf->Define(code); }));
  udf->memory_when_loaded_ = udf->sandbox_.memory();
  return udf;
}

absl::StatusOr<Udf::Verdict> Udf::Call(TransformMessage& message,
                                       const TransformMetadata& metadata) {
  if (metadata.publish_time && metadata.publish_time != formatted_time_) {
    formatted_time_ = metadata.publish_time;
    publish_time_ = absl::FormatTime("%FT%TZ", *formatted_time_, absl::UTCTimeZone());
  }
  Verdict verdict = Verdict::kKeep;
  RETURN_IF_ERROR(Run([&] { return Invoke(message, metadata, verdict); }));
  return verdict;
}

// A failed call can leave jobs and references behind, but never more than this allows.
bool Udf::reusable() const {
  return !sandbox_.broken() && sandbox_.memory() < memory_when_loaded_ + kMaxHoardedBytes;
}

absl::Status Udf::Run(absl::FunctionRef<bool()> work) {
  failure_.clear();
  result_bytes_ = 0;
  const absl::Status limits = sandbox_.Run([&](JSContext* js) {
    js_ = js;
    if (work()) return;
    if (failure_.empty()) DescribeException();
    RunJobs();  // Or the next message would pay for them.
  });
  if (!limits.ok()) failure_ = limits.message();
  if (failure_.empty()) return absl::OkStatus();
  const std::string text = absl::StrCat("JavaScript UDF \"", name_, "\" ", failure_);
  return {limits.ok() ? absl::StatusCode::kInvalidArgument : limits.code(),
          absl::StrCat(Shorten(text), ".")};
}

template <typename... Parts>
bool Udf::Fail(const Parts&... parts) {
  const Sandbox::Shield shield;
  failure_ = absl::StrCat(parts...);
  return false;
}

bool Udf::Define(const std::string& code) {
  atoms_ = {.data = JS_NewAtom(js_, "data"),
            .attributes = JS_NewAtom(js_, "attributes"),
            .message_id = JS_NewAtom(js_, "message_id"),
            .publish_time = JS_NewAtom(js_, "publish_time"),
            .ordering_key = JS_NewAtom(js_, "ordering_key")};
  const auto evaluate = [&](const std::string& source) {
    return JS_Eval(js_, source.c_str(), source.size(), "code", JS_EVAL_TYPE_GLOBAL);
  };
  const JSValue built_in = JS_GetPropertyStr(js_, JS_GetGlobalObject(js_), name_.c_str());
  if (JS_IsException(evaluate(code)) || !RunJobs()) return false;
  // Evaluating the name also finds a `const`, which is no property of the global object.
  function_ = evaluate(name_);
  if (JS_IsFunction(js_, function_) && !JS_StrictEq(js_, function_, built_in)) return true;
  return Fail("is not defined as a function by its code");
}

bool Udf::Invoke(TransformMessage& message, const TransformMetadata& metadata, Verdict& verdict) {
  const JSValue data = NewText(message.data);
  JSValue arguments[] = {NewMessage(data, message), NewMetadata(metadata)};
  const JSValue result = JS_Call(js_, function_, JS_UNDEFINED, 2, arguments);
  if (JS_IsNull(result)) verdict = Verdict::kDrop;
  const bool succeeded = !JS_IsException(result) && RunJobs() &&
                         (JS_IsNull(result) || ReadResult(result, data, message)) && RunJobs();
  for (const JSValue value : {result, arguments[0], arguments[1], data}) JS_FreeValue(js_, value);
  return succeeded;
}

bool Udf::RunJobs() {
  JSContext* job_context = nullptr;
  int ran = 0;
  do {
    ran = JS_ExecutePendingJob(JS_GetRuntime(js_), &job_context);
  } while (ran > 0);
  return ran == 0;
}

JSValue Udf::NewText(std::string_view text) {
  return JS_NewStringLen(js_, text.data(), text.size());
}

JSValue Udf::NewMessage(JSValue data, const TransformMessage& message) {
  const JSValue attributes = JS_NewObject(js_);
  for (const auto& [key, value] : message.attributes) {
    const JSAtom atom = JS_NewAtomLen(js_, key.data(), key.size());
    JS_DefinePropertyValue(js_, attributes, atom, NewText(value), JS_PROP_C_W_E);
    JS_FreeAtom(js_, atom);
  }
  const JSValue object = JS_NewObject(js_);
  JS_DefinePropertyValue(js_, object, atoms_.data, JS_DupValue(js_, data), JS_PROP_C_W_E);
  JS_DefinePropertyValue(js_, object, atoms_.attributes, attributes, JS_PROP_C_W_E);
  return object;
}

JSValue Udf::NewMetadata(const TransformMetadata& metadata) {
  const JSValue object = JS_NewObject(js_);
  const auto add = [&](JSAtom key, std::string_view text) {
    if (!text.empty()) JS_DefinePropertyValue(js_, object, key, NewText(text), JS_PROP_ENUMERABLE);
  };
  add(atoms_.message_id, metadata.message_id);
  if (metadata.publish_time) add(atoms_.publish_time, publish_time_);
  add(atoms_.ordering_key, metadata.ordering_key);
  JS_PreventExtensions(js_, object);
  return object;
}

bool Udf::ReadResult(JSValue result, JSValue original_data, TransformMessage& message) {
  if (!IsPlainObject(js_, result)) {
    return Fail("must return a message object or null, but returned ", KindOf(js_, result));
  }
  const JSValue data = JS_GetProperty(js_, result, atoms_.data);
  if (JS_IsException(data)) return false;
  if (!JS_IsString(data)) {
    return Fail("must return a string in \"data\", but returned ", KindOf(js_, data));
  }
  // Bytes that are not UTF-8 would not survive the way back from a string.
  if (JS_StrictEq(js_, data, original_data)) {
    result_bytes_ = message.data.size();
    JS_FreeValue(js_, data);
  } else if (!ReadText(data, message.data)) {
    return false;
  }
  const JSValue attributes = JS_GetProperty(js_, result, atoms_.attributes);
  const bool succeeded = !JS_IsException(attributes) && ReadAttributes(attributes, message);
  JS_FreeValue(js_, attributes);
  return succeeded;
}

bool Udf::ReadAttributes(JSValue attributes, TransformMessage& message) {
  {
    const Sandbox::Shield shield;
    message.attributes.clear();
  }
  if (JS_IsUndefined(attributes) || JS_IsNull(attributes)) return true;
  if (!IsPlainObject(js_, attributes)) {
    return Fail("must return an object in \"attributes\", but returned ", KindOf(js_, attributes));
  }
  JSPropertyEnum* keys = nullptr;
  uint32_t count = 0;
  if (JS_GetOwnPropertyNames(js_, &keys, &count, attributes,
                             JS_GPN_STRING_MASK | JS_GPN_ENUM_ONLY) != 0) {
    return false;
  }
  for (uint32_t index = 0; index < count; ++index) {
    if (!ReadText(JS_AtomToString(js_, keys[index].atom), key_)) return false;
    const JSValue value = JS_GetProperty(js_, attributes, keys[index].atom);
    if (JS_IsException(value)) return false;
    if (!JS_IsString(value)) {
      return Fail("must return a string in attribute \"", key_, "\", but returned ",
                  KindOf(js_, value));
    }
    if (!ReadText(value, value_)) return false;
    const Sandbox::Shield shield;
    message.attributes.emplace(std::move(key_), std::move(value_));
  }
  JS_FreePropertyEnum(js_, keys, count);
  return true;
}

// Takes over the reference to `value`.
bool Udf::ReadText(JSValue value, std::string& text) {
  size_t size = 0;
  const char* bytes = JS_ToCStringLen(js_, &size, value);
  JS_FreeValue(js_, value);
  if (bytes == nullptr) return false;
  result_bytes_ += size;
  if (result_bytes_ > kMaxResultBytes) {
    return Fail("returned more than ", kMaxResultBytes, " bytes");
  }
  {
    const Sandbox::Shield shield;
    text.assign(bytes, size);
    ReplaceLoneSurrogates(text);
  }
  JS_FreeCString(js_, bytes);
  return true;
}

void Udf::DescribeException() {
  const JSValue exception = JS_GetException(js_);
  const auto describe = [&](JSValue value, std::string& text) {
    result_bytes_ = 0;
    if (JS_IsException(value) || !ReadText(value, text)) text.clear();
  };
  describe(JS_DupValue(js_, exception), value_);
  describe(JS_IsError(js_, exception) ? JS_GetPropertyStr(js_, exception, "stack") : NewText(""),
           key_);
  JS_FreeValue(js_, exception);
  const std::string_view stack = key_;
  const std::string_view place = absl::StripAsciiWhitespace(stack.substr(0, stack.find('\n')));
  // The log leaves out what an error quotes. The engine quotes data itself, but a script may not.
  const std::string_view thrown = value_;
  const size_t type_end = thrown.find("Error: ");
  const bool may_show_data =
      (absl::StrContains(code_, "throw") || absl::StrContains(code_, "reject")) &&
      (!absl::StrContains(code_, thrown.substr(type_end > kLongestErrorType ? 0 : type_end + 7)));
  const std::string_view quote = may_show_data ? "'" : "";
  Fail("threw ", quote, thrown.empty() ? "an exception" : thrown, quote, place.empty() ? "" : " ",
       place);
}

}  // namespace sluice::pubsub
