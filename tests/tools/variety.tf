# Resources and settings that Google's Pub/Sub and BigQuery modules use, beyond the example's.

data "google_project" "this" {}

data "google_bigquery_default_service_account" "this" {}

data "google_pubsub_topic" "events" {
  name = google_pubsub_topic.events.name
}

data "google_bigquery_dataset" "data" {
  dataset_id = google_bigquery_dataset.data.dataset_id
}

variable "second" {
  default = false
}

resource "google_pubsub_schema" "event" {
  name       = "event"
  type       = "PROTOCOL_BUFFER"
  definition = "syntax = \"proto3\";\nmessage Event {\n  string id = 1;\n${var.second ? "  string note = 2;\n" : ""}}\n"
}

resource "google_pubsub_topic" "events" {
  name                       = "events"
  kms_key_name               = "projects/shop/locations/eu/keyRings/r/cryptoKeys/k"
  message_retention_duration = var.second ? null : "600s"

  message_storage_policy {
    allowed_persistence_regions = ["europe-west1"]
  }

  schema_settings {
    schema   = google_pubsub_schema.event.id
    encoding = "BINARY"
  }
}

resource "google_pubsub_subscription" "push" {
  name  = "push"
  topic = data.google_pubsub_topic.events.name

  dynamic "push_config" {
    for_each = var.second ? [] : [1]
    content {
      push_endpoint = "http://127.0.0.1:9/hook"
      attributes    = { x-goog-version = "v1" }
      oidc_token {
        service_account_email = "pusher@shop.iam.gserviceaccount.com"
      }
      no_wrapper {
        write_metadata = true
      }
    }
  }
}

resource "google_pubsub_subscription" "exact" {
  name                         = "exact"
  topic                        = google_pubsub_topic.events.id
  enable_exactly_once_delivery = !var.second
  enable_message_ordering      = true
  retain_acked_messages        = true
  message_retention_duration   = "1200s"

  expiration_policy {
    ttl = "300000.5s"
  }

  message_transforms {
    disabled = var.second
    javascript_udf {
      function_name = "keep"
      code          = "function keep(message) { return message; }"
    }
  }
}

resource "google_pubsub_subscription" "files" {
  name  = "files"
  topic = google_pubsub_topic.events.id

  cloud_storage_config {
    bucket          = "events"
    filename_prefix = var.second ? "new/" : "old/"
    avro_config {
      write_metadata = true
    }
  }
}

resource "google_pubsub_topic_iam_binding" "events" {
  topic   = google_pubsub_topic.events.id
  role    = "roles/pubsub.publisher"
  members = ["serviceAccount:${data.google_bigquery_default_service_account.this.email}"]
}

resource "google_pubsub_schema_iam_member" "event" {
  schema = google_pubsub_schema.event.id
  role   = "roles/viewer"
  member = "allUsers"
}

resource "google_project_iam_binding" "daytime" {
  project = data.google_project.this.project_id
  role    = "roles/pubsub.viewer"
  members = ["group:team@example.com"]

  condition {
    title      = "daytime"
    expression = "request.time.getHours('UTC') > 8"
  }
}

resource "google_bigquery_dataset" "data" {
  dataset_id                      = "data"
  friendly_name                   = "Data"
  description                     = var.second ? null : "Everything"
  location                        = "europe-west1"
  default_table_expiration_ms     = 36000000
  default_partition_expiration_ms = var.second ? null : 86400000
  max_time_travel_hours           = 48
  storage_billing_model           = "PHYSICAL"
  delete_contents_on_destroy      = true
}

resource "google_bigquery_dataset" "shared" {
  dataset_id          = "shared"
  location            = "europe-west1"
  is_case_insensitive = true
  default_collation   = "und:ci"

  access {
    role          = "roles/bigquery.dataOwner"
    special_group = "projectOwners"
  }
}

resource "google_bigquery_dataset_access" "view" {
  dataset_id = google_bigquery_dataset.data.dataset_id

  view {
    project_id = google_bigquery_table.view.project
    dataset_id = google_bigquery_table.view.dataset_id
    table_id   = google_bigquery_table.view.table_id
  }
}

resource "google_bigquery_table" "ranged" {
  dataset_id               = data.google_bigquery_dataset.data.dataset_id
  table_id                 = "ranged"
  require_partition_filter = var.second
  max_staleness            = "0-0 0 0:10:0"
  deletion_protection      = false

  schema = jsonencode([
    { name = "id", type = "INTEGER", mode = var.second ? "NULLABLE" : "REQUIRED" },
    { name = "price", type = "NUMERIC", precision = "10", scale = "2" },
    { name = "seen", type = "TIMESTAMP", defaultValueExpression = "CURRENT_TIMESTAMP()" },
    { name = "tags", type = "RECORD", mode = "REPEATED", fields = [{ name = "on", type = "BOOL" }] },
  ])

  range_partitioning {
    field = "id"
    range {
      start    = 0
      end      = 100
      interval = 10
    }
  }

  table_constraints {
    primary_key {
      columns = ["id"]
    }
  }
}

resource "google_bigquery_table" "daily" {
  dataset_id          = google_bigquery_dataset.data.dataset_id
  table_id            = "daily"
  clustering          = var.second ? ["name"] : null
  deletion_protection = false
  schema              = jsonencode([{ name = "day", type = "DATE" }, { name = "name", type = "STRING" }])

  time_partitioning {
    type  = "DAY"
    field = "day"
  }
}

resource "google_bigquery_table" "view" {
  dataset_id          = google_bigquery_dataset.shared.dataset_id
  table_id            = "names"
  deletion_protection = false

  view {
    query          = "SELECT name${var.second ? ", day" : ""} FROM data.${google_bigquery_table.daily.table_id}"
    use_legacy_sql = false
  }
}

resource "google_bigquery_table" "materialized" {
  dataset_id          = google_bigquery_dataset.data.dataset_id
  table_id            = "counts"
  deletion_protection = false

  materialized_view {
    query = "SELECT day, COUNT(*) AS n FROM data.${google_bigquery_table.daily.table_id} GROUP BY day"
  }
}
