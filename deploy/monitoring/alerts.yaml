# Prometheus rules. Scrape /metrics as the job `cityguard`, with a `monitor` key as the bearer token.
# Every node gives the totals of the whole service, so these take the maximum and never the sum.
groups:
  - name: cityguard
    rules:
      - alert: CityGuardDown
        expr: absent(up{job="cityguard"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: No node of the service answers.}
      - alert: CityGuardStoreDown
        expr: max(cityguard_store_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The gallery's store takes no writes, so nothing can be searched."}
      - alert: CityGuardShardDown
        expr: max by (shard) (cityguard_shard_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No copy of shard {{ $labels.shard }} answers, so searches are partial."}
      - alert: CityGuardOnOneNode
        expr: count(max by (node) (cityguard_replicas)) < 2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: The service would not survive the loss of its node.}
      - alert: CityGuardRequestsFail
        expr: |
          max(sum by (instance) (rate(cityguard_request_seconds_count{status=~"5.."}[5m])))
            > 0.02 * max(sum by (instance) (rate(cityguard_request_seconds_count[5m])))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: More than 2% of requests fail.}
      - alert: CityGuardRequestsTimeOut
        expr: max(increase(cityguard_timed_out_requests_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: Requests have missed their deadline.}
      - alert: CityGuardCameraUnread
        expr: max by (camera) (cityguard_camera_state{state=~"behind|failing"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The footage of {{ $labels.camera }} is not being read in time."}
