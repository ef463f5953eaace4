"""Publishes a few orders with Google's client, which reads PUBSUB_EMULATOR_HOST."""

import json

import google.cloud.pubsub_v1 as pubsub_v1

TOPIC = "projects/shop/topics/orders"
ITEMS = ["teapot", "cup", "saucer", "spoon", "tray"]


def main() -> None:
    publisher = pubsub_v1.PublisherClient()
    for number, item in enumerate(ITEMS, 1):
        order = json.dumps({"id": number, "item": item}).encode()
        message_id = publisher.publish(TOPIC, order).result()
        print(f"Published order {number} as message {message_id}", flush=True)


if __name__ == "__main__":
    main()
