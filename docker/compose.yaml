# docker compose --file docker/compose.yaml up --build
#
# publisher -> topic "orders" -> push subscription -> consumer
#                             -> BigQuery subscription -> table shop.sales.orders
name: sluice-example

services:
  sluice:
    image: sluice
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [--config, /etc/sluice/seed.yaml]
    ports:
      - 127.0.0.1:8085:8085
    volumes:
      - data:/var/lib/sluice
      - ./stack/seed.yaml:/etc/sluice/seed.yaml:ro

  consumer:
    build: stack
    command: [python, consumer.py]
    init: true

  publisher:
    build: stack
    command: [python, publisher.py]
    environment:
      PUBSUB_EMULATOR_HOST: sluice:8085
    depends_on:
      sluice:
        condition: service_healthy
      consumer:
        condition: service_started

volumes:
  data:
