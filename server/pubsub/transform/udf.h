#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <quickjs/quickjs.h>

#include "server/javascript/sandbox.h"
#include "server/pubsub/transform/transform_message.h"

namespace sluice::pubsub {

// One user-defined function, loaded into a sandbox of its own. For one thread at a time.
class Udf {
 public:
  enum class Verdict { kKeep, kDrop };

  // Runs the top-level code and finds the function. `name` is an identifier.
  static absl::StatusOr<std::unique_ptr<Udf>> Load(const std::string& name,
                                                   const std::string& code);

  // Changes `message` in place. After a failure it holds nothing of use.
  absl::StatusOr<Verdict> Call(TransformMessage& message, const TransformMetadata& metadata);

  // False once a limit has been breached, or the script has hoarded memory.
  bool reusable() const;

 private:
  Udf(std::string name, std::string code) : name_(std::move(name)), code_(std::move(code)) {}

  absl::Status Run(absl::FunctionRef<bool()> work);

  // These run in the sandbox. False means failure, with `failure_` set or an exception pending.
  bool Define(const std::string& code);
  bool Invoke(TransformMessage& message, const TransformMetadata& metadata, Verdict& verdict);
  bool RunJobs();
  bool ReadResult(JSValue result, JSValue original_data, TransformMessage& message);
  bool ReadAttributes(JSValue attributes, TransformMessage& message);
  bool ReadText(JSValue value, std::string& text);
  template <typename... Parts>
  bool Fail(const Parts&... parts);

  JSValue NewText(std::string_view text);
  JSValue NewMessage(JSValue data, const TransformMessage& message);
  JSValue NewMetadata(const TransformMetadata& metadata);
  void DescribeException();

  const std::string name_;
  const std::string code_;
  Sandbox sandbox_;
  size_t memory_when_loaded_ = 0;

  // These go with the sandbox's memory, so they are never freed.
  JSContext* js_ = nullptr;
  JSValue function_ = JS_UNDEFINED;
  struct {
    JSAtom data, attributes, message_id, publish_time, ordering_key;
  } atoms_ = {};

  // Members, because code in the sandbox may have no locals with destructors.
  std::string failure_;
  std::string key_;
  std::string value_;
  size_t result_bytes_ = 0;
  std::optional<absl::Time> formatted_time_;
  std::string publish_time_;  // The text of `formatted_time_`.
};

}  // namespace sluice::pubsub
