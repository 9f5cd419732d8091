# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.

initialize() { :; }

# The poll rate takes an activity's overhead from about 100 ms to 16.
serve() {
  TEMPORAL_VERSION_CHECK_DISABLED=1 exec temporal server start-dev --headless --ip 127.0.0.1 --port "$port" \
    --db-filename "$home/temporal.db" --search-attribute DrumlinJob=Keyword --search-attribute DrumlinState=Keyword \
    --dynamic-config-value frontend.enableServerVersionCheck=false \
    --dynamic-config-value "limit.historyCount.suggestContinueAsNew=${DRUMLIN_TEST_HISTORY_EVENTS:-4096}" \
    --dynamic-config-value history.transferProcessorMaxPollRPS=1000
}

is_ready() {
  temporal operator namespace describe --disable-config-env --disable-config-file \
    --address "127.0.0.1:$port" --namespace default
}

# Not TEMPORAL_ADDRESS, which would keep every command from using its embedded server.
exports() {
  echo "export DRUMLIN_TEST_TEMPORAL_ADDRESS=127.0.0.1:$port"
}
