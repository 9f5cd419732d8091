# shellcheck shell=bash disable=SC2154,SC2119,SC2120 # ../servers sets the variables, and postgres-tls.sh adds options.

initialize() {
  echo "$password" >"$home/password"
  exec_unprivileged initdb --pgdata "$home/data" --username postgres --pwfile "$home/password" \
    --auth scram-sha-256 --encoding UTF8 --no-locale --no-sync
}

serve_postgres() {
  exec_unprivileged postgres -D "$home/data" -p "$port" -c listen_addresses=127.0.0.1 -c unix_socket_directories= \
    -c max_connections=300 -c shared_buffers="${buffer_mb}MB" -c max_wal_size="$((buffer_mb * 4))MB" "$@"
}

serve() {
  serve_postgres
}

is_ready() {
  pg_isready --host 127.0.0.1 --port "$port" --username postgres
}

exports() {
  echo "export DRUMLIN_TEST_POSTGRES_URL=postgres://postgres:$password@127.0.0.1:$port/postgres"
}
