"""Publishes COUNT messages and streams them back with Google's Python client. Prints their rate.

The server is the one at PUBSUB_EMULATOR_HOST.
"""

import sys
import threading
import time
import uuid
from typing import Any

from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1


def main(count: int) -> None:
    publisher = pubsub_v1.PublisherClient(credentials=AnonymousCredentials())
    subscriber = pubsub_v1.SubscriberClient(credentials=AnonymousCredentials())
    name = f"run{uuid.uuid4().hex}"
    topic = publisher.create_topic(name=f"projects/bench/topics/{name}").name
    subscription = f"projects/bench/subscriptions/{name}"
    subscriber.create_subscription(name=subscription, topic=topic)

    payloads = [b"%256d" % number for number in range(count)]
    missing = set(payloads)
    complete = threading.Event()

    def receive(message: Any) -> None:
        message.ack()
        missing.discard(message.data)
        if not missing:
            complete.set()

    stream = subscriber.subscribe(subscription, receive)
    started = time.perf_counter()
    for payload in payloads:
        publisher.publish(topic, payload)
    if not complete.wait(60):
        sys.exit(f"{len(missing)} messages never arrived")
    print("rate", count / (time.perf_counter() - started))
    stream.cancel()
    subscriber.delete_subscription(subscription=subscription)
    publisher.delete_topic(topic=topic)


if __name__ == "__main__":
    main(int(sys.argv[1]))
