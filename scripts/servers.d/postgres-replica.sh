# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.
# A streaming replica of the folder's `postgres`, which must be up first.

# shellcheck source=/dev/null
source "$scripts/servers.d/postgres.sh"

initialize() {
  exec_unprivileged pg_basebackup --pgdata "$home/data" --write-recovery-conf --checkpoint fast --no-sync \
    --dbname "postgres://postgres:$password@127.0.0.1:$(<"$dir/postgres.port")/postgres?application_name=standby"
}

serve() {
  serve_postgres -c wal_receiver_status_interval=1
}

exports() {
  echo "export DRUMLIN_TEST_POSTGRES_REPLICA_URL=postgres://postgres:$password@127.0.0.1:$port/postgres"
}
