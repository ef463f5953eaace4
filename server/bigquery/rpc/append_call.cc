#include "server/bigquery/errors.h"
#include "server/bigquery/limits.h"
#include "server/bigquery/rpc/appender.h"
#include "server/bigquery/rpc/write_service.h"

namespace sluice::bigquery {
namespace {

// With this much written that the client has not taken, no more requests are read.
constexpr size_t kMostUnsentBytes = 1 << 20;

// One AppendRows call. It reads a request only once the last is answered, so one thread at a time
// uses the appender, and responses are in order.
class AppendCall final : public transport::StreamHandler,
                         public std::enable_shared_from_this<AppendCall> {
 public:
  AppendCall(Catalog& catalog, OpenCalls& open_calls, std::shared_ptr<StreamOwners> owners,
             std::shared_ptr<transport::Stream> call)
      : runtime_(catalog.environment().runtime),
        open_calls_(open_calls),
        call_(std::move(call)),
        appender_(catalog, std::move(owners)),
        last_active_(runtime_.real_clock.Now()) {}

  void Start() {
    open_calls_.Add(call_);
    WatchIdleness();
    call_->Start(shared_from_this());
  }

  void OnRequest(std::string_view bytes) override {
    absl::StatusOr<AppendRequest> request = AppendRequest::Parse(bytes);
    if (const absl::Status status = request.ok() ? appender_.Prepare(*request) : request.status();
        !status.ok()) {
      return call_->Finish(status);
    }
    NoteProject(appender_.table());
    if (appender_.IsSlow(*request)) {
      runtime_.workers.Post(
          [self = shared_from_this(), request = *std::move(request)] { self->Answer(request); });
    } else {
      Answer(*request);
    }
  }

  void OnHalfClose() override { call_->Finish(absl::OkStatus()); }

  void OnDrained() override {
    std::unique_lock lock(mutex_);
    const bool paused = std::exchange(unsent_bytes_, 0) > kMostUnsentBytes;
    lock.unlock();
    if (paused) call_->Read();
  }

  void OnClosed() override { open_calls_.Remove(call_); }

 private:
  // A connection that serves several projects outlives the reset of one.
  void NoteProject(const TableName& table) {
    if (table.parent.project == project_) return;
    open_calls_.Tie(call_,
                    project_.empty() ? std::vector{table.Path()} : std::vector<std::string>());
    project_ = table.parent.project;
  }

  void Answer(const AppendRequest& request) {
    absl::StatusOr<std::string> response = appender_.Append(request);
    if (!response.ok()) return call_->Finish(response.status());
    std::unique_lock lock(mutex_);
    last_active_ = runtime_.real_clock.Now();
    const bool paused = (unsent_bytes_ += response->size()) > kMostUnsentBytes;
    call_->Write(*std::move(response));
    lock.unlock();
    if (!paused) call_->Read();
  }

  void WatchIdleness() {
    const std::lock_guard lock(mutex_);
    const absl::Time limit = last_active_ + limits::kIdleConnection;
    if (limit <= runtime_.real_clock.Now()) return call_->Finish(errors::ConnectionIdle());
    idle_timer_ = runtime_.real_clock.Schedule(limit, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->WatchIdleness();
    });
  }

  Runtime& runtime_;
  OpenCalls& open_calls_;
  const std::shared_ptr<transport::Stream> call_;
  Appender appender_;
  std::string project_;  // Of the last request.

  std::mutex mutex_;
  size_t unsent_bytes_ = 0;
  absl::Time last_active_;
  Timer idle_timer_;
};

}  // namespace

transport::StreamOpener AppendRowsOpener(Catalog& catalog, OpenCalls& open_calls) {
  return [&, owners = std::make_shared<StreamOwners>()](std::shared_ptr<transport::Stream> call) {
    std::make_shared<AppendCall>(catalog, open_calls, owners, std::move(call))->Start();
  };
}

}  // namespace sluice::bigquery
