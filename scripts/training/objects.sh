# shellcheck shell=bash
# The lists that nginx serves in place of an API server.

list() {
  local IFS=,
  echo "{\"metadata\": {\"resourceVersion\": \"1\"}, \"items\": [$*]}"
}

# NAMESPACE NAME FIELDS
object() {
  echo "{\"metadata\": {\"namespace\": \"$1\", \"name\": \"$2\", \"labels\": {\"kubernetes.io/service-name\": \"$2\"},
    \"resourceVersion\": \"1\", \"creationTimestamp\": \"2026-01-01T00:00:00Z\"}, $3}"
}

# NAMESPACE NAME PORT
slice() {
  object "$1" "$2" "\"addressType\": \"IPv4\", \"ports\": [{\"name\": \"\", \"port\": $3, \"protocol\": \"TCP\"}],
    \"endpoints\": [{\"addresses\": [\"127.0.0.1\"], \"conditions\": {\"ready\": true}}]"
}

# Writes a route for each of http.test, h2c.test, https.test and asleep.test, given their pods' ports.
write_objects() {
  local -A protocols=([http]=http [h2c]=kubernetes.io/h2c [https]=https [asleep]=http)
  local name routes=() services=()
  for name in "${!protocols[@]}"; do
    routes+=("$(object apps "$name" "\"spec\": {\"target\": {\"service\": \"$name\", \"port\": 80},
      \"rules\": [{\"hosts\": [\"$name.test\"], \"paths\": [{\"value\": \"/\"}, {\"value\": \"/call\"}]}],
      \"scalingMetric\": {\"concurrency\": {\"targetValue\": 100}, \"requestRate\": {\"targetValue\": 100}}}")")
    services+=("$(object apps "$name" "\"spec\": {\"ports\": [{\"port\": 80, \"appProtocol\": \"${protocols[$name]}\"}]}")")
  done
  list >none.json
  list "${routes[@]}" >interceptorroutes.json
  list "${services[@]}" >services.json
  list "$(slice apps http "$1")" "$(slice apps h2c "$2")" "$(slice apps https "$3")" >endpointslices.json
  list "$(slice keda admin "$4")" >admin.json
}
