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

# SERVICE PROTOCOL LISTENER: the entry of a record that has the interceptor serve an attached Service.
attachment() {
  local json="{\"route\": \"$1\", \"ports\": [{\"port\": 80, \"protocol\": \"$2\", \"listener\": $3}]}"
  echo "\"$1\": \"${json//\"/\\\"}\""
}

# Writes a route for each of http.test, h2c.test, https.test and asleep.test, and attaches the Services web and raw.
# HTTP H2C HTTPS ADMIN WEB RAW: the ports of the pods, the interceptor's admin port, and its ports for those Services.
write_objects() {
  local -A protocols=([http]=http [h2c]=kubernetes.io/h2c [https]=https [asleep]=http)
  local name routes=() services=()
  for name in "${!protocols[@]}"; do
    routes+=("$(object apps "$name" "\"spec\": {\"target\": {\"service\": \"$name\", \"port\": 80},
      \"rules\": [{\"hosts\": [\"$name.test\"], \"paths\": [{\"value\": \"/\"}, {\"value\": \"/call\"}]}],
      \"scalingMetric\": {\"concurrency\": {\"targetValue\": 100}, \"requestRate\": {\"targetValue\": 100}}}")")
    services+=("$(object apps "$name" "\"spec\": {\"ports\": [{\"port\": 80, \"appProtocol\": \"${protocols[$name]}\"}]}")")
  done
  for name in web raw; do
    routes+=("$(object apps "$name" "\"spec\": {\"attach\": {}, \"target\": {\"service\": \"$name\"},
      \"scalingMetric\": {\"concurrency\": {\"targetValue\": 10}}}")")
    services+=("$(object apps "$name" '"spec": {"ports": [{"port": 80}]}')")
  done
  list >none.json
  list "$(object default training-attached.apps "\"data\": {$(attachment web http "$5"), $(attachment raw tcp "$6")}")" >records.json
  list "${routes[@]}" >interceptorroutes.json
  list "${services[@]}" >services.json
  list "$(slice apps http "$1")" "$(slice apps h2c "$2")" "$(slice apps https "$3")" \
    "$(slice apps web "$1")" "$(slice apps raw "$1")" >endpointslices.json
  list "$(slice keda admin "$4")" >admin.json
}
