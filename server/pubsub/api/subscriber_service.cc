#include "server/pubsub/api/registrar.h"
#include "server/pubsub/api/services.h"
#include "server/pubsub/delivery/acks.h"
#include "server/pubsub/delivery/pull.h"
#include "server/pubsub/resources/snapshot.h"
#include "server/pubsub/resources/subscription.h"
#include "server/pubsub/transform/transform_chain.h"

namespace sluice::pubsub {
namespace {

bool TouchesExport(const v1::UpdateSubscriptionRequest& request) {
  return Touches(request.update_mask(), "bigquery_config") ||
         Touches(request.update_mask(), "cloud_storage_config");
}

// Compiling transforms runs users' code, and looking at a table or bucket may load BigQuery.
bool IsSlowToCreate(const v1::Subscription& subscription) {
  return !subscription.message_transforms().empty() || subscription.has_bigquery_config() ||
         subscription.has_cloud_storage_config();
}

bool IsSlowToUpdate(const v1::UpdateSubscriptionRequest& request) {
  return Touches(request.update_mask(), "message_transforms") || TouchesExport(request);
}

absl::StatusOr<v1::Subscription> CreateSubscription(Broker& broker, const ExportCheck& check_export,
                                                    v1::Subscription subscription) {
  RETURN_IF_ERROR(RefuseUnknownFields(subscription));
  RETURN_IF_ERROR(Normalize(subscription, broker.rules));
  RETURN_IF_ERROR(check_export(subscription));
  ASSIGN_OR_RETURN(auto transforms, TransformChain::Compile(subscription.message_transforms()));
  const Broker::Lock lock(broker);
  return Subscription::Create(broker, std::move(subscription), std::move(transforms));
}

absl::StatusOr<v1::Subscription> SettingsAfter(Broker& broker,
                                               const v1::UpdateSubscriptionRequest& request) {
  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(const auto subscription,
                   broker.subscriptions.Find(request.subscription().name()));
  return subscription->SettingsAfter(request);
}

absl::StatusOr<v1::Subscription> UpdateSubscription(Broker& broker, const ExportCheck& check_export,
                                                    const v1::UpdateSubscriptionRequest& request) {
  ASSIGN_OR_RETURN(const v1::Subscription settings, SettingsAfter(broker, request));
  if (TouchesExport(request)) RETURN_IF_ERROR(check_export(settings));
  std::shared_ptr<TransformChain> transforms;
  if (Touches(request.update_mask(), "message_transforms")) {
    ASSIGN_OR_RETURN(transforms, TransformChain::Compile(settings.message_transforms()));
  }
  const Broker::Lock lock(broker);
  ASSIGN_OR_RETURN(const auto subscription, broker.subscriptions.Find(settings.name()));
  return subscription->Update(request, std::move(transforms));
}

absl::Status ModifyPushConfig(Subscription& subscription,
                              const v1::ModifyPushConfigRequest& request) {
  v1::UpdateSubscriptionRequest update;
  *update.mutable_subscription()->mutable_push_config() = request.push_config();
  // A version that the request leaves out stays as it is.
  const auto& kept = subscription.settings().push_config().attributes();
  update.mutable_subscription()->mutable_push_config()->mutable_attributes()->insert(kept.begin(),
                                                                                     kept.end());
  update.mutable_update_mask()->add_paths("push_config");
  return subscription.Update(update, nullptr).status();
}

absl::StatusOr<v1::ListSubscriptionsResponse> ListSubscriptions(
    const Broker& broker, const v1::ListSubscriptionsRequest& request) {
  v1::ListSubscriptionsResponse page;
  return WithToken(page,
                   broker.subscriptions.List(request, [&page](const Subscription& subscription) {
                     *page.add_subscriptions() = subscription.Describe();
                   }));
}

absl::StatusOr<v1::ListSnapshotsResponse> ListSnapshots(const Broker& broker,
                                                        const v1::ListSnapshotsRequest& request) {
  v1::ListSnapshotsResponse page;
  return WithToken(page, broker.snapshots.List(request, [&page](const Snapshot& snapshot) {
    *page.add_snapshots() = snapshot.Describe();
  }));
}

void RegisterSubscriptions(Registrar& add, Broker& broker, const ExportCheck& check_export) {
  const auto name = [](const auto& request) { return std::string_view(request.subscription()); };
  add.MaybeSlow<v1::Subscription>(
      "CreateSubscription", IsSlowToCreate,
      std::bind_front(CreateSubscription, std::ref(broker), check_export));
  add.MaybeSlow<v1::UpdateSubscriptionRequest>(
      "UpdateSubscription", IsSlowToUpdate,
      std::bind_front(UpdateSubscription, std::ref(broker), check_export));
  add.Locked<v1::ListSubscriptionsRequest>("ListSubscriptions",
                                           std::bind_front(ListSubscriptions, std::ref(broker)));
  add.On<v1::GetSubscriptionRequest>(
      "GetSubscription", broker.subscriptions, name, [](Subscription& subscription, const auto&) {
        return absl::StatusOr<v1::Subscription>(subscription.Describe());
      });
  add.On<v1::DeleteSubscriptionRequest>(
      "DeleteSubscription", broker.subscriptions, name,
      [](Subscription& subscription, const auto&) { return subscription.Delete(); });
  add.On<v1::ModifyPushConfigRequest>("ModifyPushConfig", broker.subscriptions, name,
                                      ModifyPushConfig);
  add.On<v1::SeekRequest>("Seek", broker.subscriptions, name, std::mem_fn(&Subscription::Seek));
}

void RegisterSnapshots(Registrar& add, Broker& broker) {
  const auto name = [](const auto& request) { return std::string_view(request.snapshot()); };
  add.MaybeSlow<v1::CreateSnapshotRequest>(
      "CreateSnapshot", [](const auto&) { return true; },
      std::bind_front(Snapshot::Create, std::ref(broker)));
  add.Locked<v1::ListSnapshotsRequest>("ListSnapshots",
                                       std::bind_front(ListSnapshots, std::ref(broker)));
  add.On<v1::GetSnapshotRequest>("GetSnapshot", broker.snapshots, name,
                                 [](Snapshot& snapshot, const auto&) {
                                   return absl::StatusOr<v1::Snapshot>(snapshot.Describe());
                                 });
  add.On<v1::UpdateSnapshotRequest>(
      "UpdateSnapshot", broker.snapshots,
      [](const auto& request) { return request.snapshot().name(); },
      std::mem_fn(&Snapshot::Update));
  add.On<v1::DeleteSnapshotRequest>(
      "DeleteSnapshot", broker.snapshots, name,
      [](Snapshot& snapshot, const auto&) { return snapshot.Delete(); });
}

}  // namespace

void RegisterSubscriber(transport::MethodTable& table, Broker& broker,
                        const ExportCheck& check_export, absl::Duration pull_wait) {
  Registrar add(table, broker, "Subscriber");
  RegisterSubscriptions(add, broker, check_export);
  RegisterSnapshots(add, broker);
  table.AddUnary(add.FullName("Pull"), std::bind_front(Pull, std::ref(broker), pull_wait));
  table.AddStream(add.FullName("StreamingPull"), std::bind_front(StreamingPull, std::ref(broker)));
  table.AddUnary(add.FullName("Acknowledge"), [&broker](const auto& call) {
    call->Reply(AnswerAcknowledge(broker, call->request()));
  });
  table.AddUnary(add.FullName("ModifyAckDeadline"), [&broker](const auto& call) {
    call->Reply(AnswerModifyAckDeadline(broker, call->request()));
  });
}

}  // namespace sluice::pubsub
