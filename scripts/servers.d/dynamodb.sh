# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.

initialize() {
  :
}

# The emulator keeps its tables in memory. These settings keep it to one port on loopback, and away from Docker.
serve() {
  cd "$home" || exit
  BIND_HOST=127.0.0.1 GATEWAY_PORT=$port SERVICES=dynamodb SFTP_ENABLED=0 IOT_MTLS_ENABLED=0 LOG_LEVEL=WARNING \
    DOCKER_HOST=unix://$home/none.sock TMPDIR=$home AWS_EC2_METADATA_DISABLED=true \
    exec "$tools/../../dynamodb/bin/python" -X "drumlin_home=$home" -m ministack
}

is_ready() {
  (: <>"/dev/tcp/127.0.0.1/$port")
}

exports() {
  echo "export DRUMLIN_TEST_DYNAMODB_URL=http://127.0.0.1:$port/"
}
