# Prometheus rules for what could put the wrong thing on air. docs/operations.md explains each metric.
groups:
  - name: somgate
    rules:
      - alert: AiredAfterKill
        expr: >-
          somgate_worker_story_killed_total{message_type="telling.started"} > 0
          unless somgate_worker_story_killed_total == somgate_worker_story_killed_total offset 5m
        annotations:
          summary: A telling started for a killed story in {{ $labels.workspace }}.
      - alert: QueueIsLate
        expr: somgate_queue_oldest_waiting_seconds > 30
        annotations:
          summary: A message has waited over 30 s for {{ $labels.consumer }}.
      - alert: QueueIsDeep
        expr: somgate_queue_waiting > 1000
        for: 5m
        annotations:
          summary: Over 1,000 messages are waiting for {{ $labels.consumer }}.
      - alert: QueueIsNearlyFull
        expr: somgate_queue_in_flight > 40000
        annotations:
          summary: The consumer {{ $labels.consumer }} pulls and does not ack.
      - alert: DeadLetters
        expr: somgate_queue_dead > 0
        annotations:
          summary: The consumer {{ $labels.consumer }} has dead letters.
      - alert: MessagesExpired
        expr: somgate_queue_expired_total > 0 unless somgate_queue_expired_total == somgate_queue_expired_total offset 1h
        annotations:
          summary: Retention removed messages that {{ $labels.consumer }} had not acked.
      - alert: DeliveryIsBehind
        expr: somgate_delivery_copy_lag_offsets > 10000
        for: 1m
        annotations:
          summary: A delivery process is behind the accepted topic.
      - alert: OwnTopicIsMissing
        expr: somgate_delivery_missing_own_topics > 0
        for: 1m
        annotations:
          summary: A workspace's own topic could not be made. The delivery role's log says why.
      - alert: DeliveryIsDown
        expr: absent(somgate_delivery_copy_lag_offsets)
        for: 1m
        annotations:
          summary: No delivery process is running, so no queue is served or measured.
