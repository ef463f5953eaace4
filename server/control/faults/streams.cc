#include "server/control/faults/streams.h"

#include <vector>

#include "server/common/wire.h"
#include "server/control/faults/errors.h"

namespace sluice::control::faults {
namespace {

// An AppendRowsRequest less its rows. It still tells the service the stream and the schema, which a
// client sends only once.
std::string WithoutRows(std::string_view request) {
  constexpr uint32_t kProtoRows = 4;
  constexpr uint32_t kArrowRows = 5;
  constexpr uint32_t kWriterSchema = 1;
  std::string stripped;
  wire::Reader reader(request);
  for (wire::Field field; reader.Next(field);) {
    if (field.IsBytes(kProtoRows) || field.IsBytes(kArrowRows)) {
      std::string data;
      wire::AppendBytesField(data, kWriterSchema, FieldOf(field.bytes, kWriterSchema));
      wire::AppendBytesField(stripped, field.number, data);
    } else if (field.type == wire::Type::kBytes) {
      wire::AppendBytesField(stripped, field.number, field.bytes);
    } else {
      wire::AppendVarintField(stripped, field.number, field.scalar);
    }
  }
  return stripped;
}

}  // namespace

// A stream to the service, and a handler to the transport. A stream's first request counts as a
// call, and so does each append.
class Streams::Proxy final : public transport::Stream,
                             public transport::StreamHandler,
                             public std::enable_shared_from_this<Proxy> {
 public:
  Proxy(Streams& streams, ApiMethod& method, std::shared_ptr<transport::Stream> stream)
      : streams_(streams),
        method_(method),
        appends_(method.name == "AppendRows"),
        stream_(std::move(stream)) {}

  void Start(std::shared_ptr<StreamHandler> handler) override {
    handler_ = std::move(handler);
    {
      const std::lock_guard lock(streams_.mutex_);
      number_ = ++streams_.last_number_;
      streams_.open_by_number_[number_] = weak_from_this();
    }
    stream_->Start(shared_from_this());
  }

  void Read() override { stream_->Read(); }

  void Write(std::string response) override {
    if (spoils_response_.load(std::memory_order_acquire) && spoils_response_.exchange(false)) {
      if (verdict_.lose_reply) return Finish(verdict_.error);
      response = ToAppendResponse(verdict_.error, spelling_);
    }
    stopwatch_.Stop();
    stream_->Write(std::move(response));
    if (!streams_.rules_.any()) return;
    const absl::Status broken = streams_.rules_.JudgeOpenStream(method_, resource_);
    if (!broken.ok()) Finish(broken);
  }

  void Finish(absl::Status status) override {
    stopwatch_.Stop();
    stream_->Finish(std::move(status));
  }

  void OnRequest(std::string_view request) override {
    std::unique_lock lock(calling_);
    if (handler_ == nullptr) return;
    const bool first = !std::exchange(opened_, true);
    if (!first && !appends_) return handler_->OnRequest(request);
    stopwatch_.Start(method_.latencies);
    if (const std::string_view named = FieldOf(request, 1); !named.empty() && named != spelling_) {
      spelling_ = named;
      resource_ = streams_.resource_of_(method_, request);
    }
    if (!streams_.rules_.any()) return handler_->OnRequest(request);

    if (first && BreakIfTold("")) return;
    verdict_ = streams_.rules_.Judge(method_, resource_);
    lock.unlock();
    // The request's bytes last, as the service reads no other until it has had this one.
    streams_.delays_.After(verdict_.latency, delay_,
                           [self = shared_from_this(), request] { self->CarryOut(request); });
  }

  void OnHalfClose() override {
    const std::lock_guard lock(calling_);
    if (handler_ != nullptr) handler_->OnHalfClose();
  }

  void OnDrained() override {
    const std::lock_guard lock(calling_);
    if (handler_ != nullptr) handler_->OnDrained();
  }

  void OnClosed() override {
    {
      const std::lock_guard lock(streams_.mutex_);
      streams_.open_by_number_.erase(number_);
    }
    delay_.Cancel();
    const std::lock_guard lock(calling_);
    CloseHandler();
  }

  void OnNewRule(std::string_view id) {
    const std::lock_guard lock(calling_);
    if (opened_ && handler_ != nullptr) BreakIfTold(id);
  }

 private:
  void CarryOut(std::string_view request) {
    const std::lock_guard lock(calling_);
    if (handler_ == nullptr) return;
    if (verdict_.error.ok()) return handler_->OnRequest(request);
    if (!verdict_.lose_reply) {
      if (!appends_ || !FailsOneAppend(verdict_.error)) return Finish(verdict_.error);
      request = stripped_request_ = WithoutRows(request);
    }
    spoils_response_ = true;
    handler_->OnRequest(request);
  }

  // These two need `calling_`.
  bool BreakIfTold(std::string_view rule_id) {
    const absl::Status broken = streams_.rules_.JudgeOpenStream(method_, resource_, rule_id);
    if (broken.ok()) return false;
    // The service hears first, so that it leases nothing to a stream that is known to be broken.
    CloseHandler();
    Finish(broken);
    return true;
  }

  void CloseHandler() {
    if (const auto handler = std::exchange(handler_, nullptr)) handler->OnClosed();
  }

  Streams& streams_;
  ApiMethod& method_;
  const bool appends_;
  const std::shared_ptr<transport::Stream> stream_;
  uint64_t number_ = 0;
  transport::Cancellable delay_;
  transport::Stopwatch stopwatch_;

  std::mutex calling_;  // Held during the service's callbacks.
  std::shared_ptr<StreamHandler> handler_;
  bool opened_ = false;

  // These describe the latest call. Write reads them with no lock: a service answers one call
  // before it reads the next.
  std::string spelling_;  // Of the resource's name, in the request.
  std::string resource_;
  Verdict verdict_;
  std::string stripped_request_;
  std::atomic<bool> spoils_response_ = false;
};

std::shared_ptr<transport::Stream> Streams::Wrap(ApiMethod& method,
                                                 std::shared_ptr<transport::Stream> stream) {
  return std::make_shared<Proxy>(*this, method, std::move(stream));
}

void Streams::Break(std::string_view rule_id) {
  std::vector<std::shared_ptr<Proxy>> open;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, weak] : open_by_number_) {
      if (auto proxy = weak.lock()) open.push_back(std::move(proxy));
    }
  }
  for (const auto& proxy : open) proxy->OnNewRule(rule_id);
}

}  // namespace sluice::control::faults
