# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.
# In front of postgres, which must be started first.

initialize() {
  echo "\"postgres\" \"$password\"" >"$home/users"
}

# Connections take turns, so that whatever a transaction leaves on one is missing in the next.
serve() {
  cat >"$home/pgbouncer.ini" <<INI
[databases]
* = host=127.0.0.1 port=$(<"$dir/postgres.port") auth_user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $home/users
pool_mode = transaction
server_round_robin = 1
max_client_conn = 300
INI
  exec_unprivileged pgbouncer "$home/pgbouncer.ini"
}

is_ready() {
  pg_isready --host 127.0.0.1 --port "$port" --username postgres
}

exports() {
  echo "export DRUMLIN_TEST_PGBOUNCER_PORT=$port"
}
