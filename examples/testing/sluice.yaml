# What each test's server starts with.
project: plant

topics:
  - name: readings
    subscriptions:
      - name: worker
        retryPolicy: {minimumBackoff: 10s, maximumBackoff: 60s}
        deadLetterPolicy: {deadLetterTopic: failed-readings, maxDeliveryAttempts: 5}
  - name: failed-readings
    subscriptions: [triage]

datasets:
  - name: sensors
    tables:
      - name: readings
        schema: [{name: value, type: INT64}]
        timePartitioning: {type: DAY}
