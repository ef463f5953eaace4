terraform {
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 7.0"
    }
  }
}

variable "ack_deadline_seconds" {
  type    = number
  default = 20
}

variable "team" {
  type    = string
  default = "shop"
}

variable "extra_columns" {
  type    = list(object({ name = string, type = string }))
  default = []
}

data "google_project" "this" {}

locals {
  labels       = { team = var.team }
  pubsub_agent = "serviceAccount:service-${data.google_project.this.number}@gcp-sa-pubsub.iam.gserviceaccount.com"
}

resource "google_pubsub_schema" "order" {
  name = "order"
  type = "AVRO"
  definition = jsonencode({
    type = "record"
    name = "Order"
    fields = [
      { name = "id", type = "long" },
      { name = "country", type = "string" },
    ]
  })
}

resource "google_pubsub_topic" "orders" {
  name   = "orders"
  labels = local.labels

  schema_settings {
    schema   = google_pubsub_schema.order.id
    encoding = "JSON"
  }

  message_transforms {
    javascript_udf {
      function_name = "normalize"
      code          = <<-JS
        function normalize(message) {
          const order = JSON.parse(message.data);
          order.country = order.country.toUpperCase();
          message.data = JSON.stringify(order);
          return message;
        }
      JS
    }
  }
}

resource "google_pubsub_topic" "failed" {
  name                       = "failed-orders"
  message_retention_duration = "86400s"
}

resource "google_pubsub_subscription" "worker" {
  name                 = "worker"
  topic                = google_pubsub_topic.orders.id
  ack_deadline_seconds = var.ack_deadline_seconds
  filter               = "NOT attributes:test"

  retry_policy {
    minimum_backoff = "1.5s"
  }

  dead_letter_policy {
    dead_letter_topic     = google_pubsub_topic.failed.id
    max_delivery_attempts = 5
  }

  expiration_policy {
    ttl = ""
  }
}

resource "google_pubsub_subscription" "archive" {
  name  = "archive"
  topic = google_pubsub_topic.orders.id

  bigquery_config {
    table            = "${google_bigquery_table.orders.project}.${google_bigquery_table.orders.dataset_id}.${google_bigquery_table.orders.table_id}"
    use_topic_schema = true
  }

  depends_on = [google_bigquery_table_iam_member.archive]
}

resource "google_bigquery_dataset" "sales" {
  dataset_id = "sales"
  location   = "EU"
  labels     = local.labels
}

resource "google_bigquery_table" "orders" {
  dataset_id          = google_bigquery_dataset.sales.dataset_id
  table_id            = "orders"
  labels              = local.labels
  clustering          = ["country"]
  deletion_protection = false

  schema = jsonencode(concat([
    { name = "id", type = "INT64", mode = "REQUIRED", description = "The order's number" },
    { name = "country", type = "STRING" },
  ], var.extra_columns))

  time_partitioning {
    type = "DAY"
  }
}

resource "google_bigquery_table" "by_country" {
  dataset_id          = google_bigquery_dataset.sales.dataset_id
  table_id            = "by_country"
  labels              = local.labels
  deletion_protection = false

  view {
    query          = "SELECT country, COUNT(*) AS orders FROM sales.${google_bigquery_table.orders.table_id} GROUP BY country"
    use_legacy_sql = false
  }
}

# What Pub/Sub's own account needs in Google Cloud. Sluice stores these grants and enforces none.
resource "google_pubsub_topic_iam_member" "dead_letters" {
  topic  = google_pubsub_topic.failed.id
  role   = "roles/pubsub.publisher"
  member = local.pubsub_agent
}

resource "google_pubsub_subscription_iam_member" "dead_letters" {
  subscription = google_pubsub_subscription.worker.id
  role         = "roles/pubsub.subscriber"
  member       = local.pubsub_agent
}

resource "google_bigquery_table_iam_member" "archive" {
  dataset_id = google_bigquery_dataset.sales.dataset_id
  table_id   = google_bigquery_table.orders.table_id
  role       = "roles/bigquery.dataEditor"
  member     = local.pubsub_agent
}

resource "google_bigquery_dataset_iam_member" "archive" {
  dataset_id = google_bigquery_dataset.sales.dataset_id
  role       = "roles/bigquery.metadataViewer"
  member     = local.pubsub_agent
}

resource "google_project_iam_member" "push_tokens" {
  project = data.google_project.this.project_id
  role    = "roles/iam.serviceAccountTokenCreator"
  member  = local.pubsub_agent
}
