# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.
# Stands in for MySQL, whose client and exports it shares. It is not on UTC, which must change nothing.

# shellcheck source=/dev/null
source "$scripts/servers.d/mysql.sh"

initialize() {
  write_init_file
  exec_unprivileged mariadb-install-db --no-defaults --datadir="$home/data" --skip-test-db
}

serve() {
  exec_unprivileged mariadbd --no-defaults --datadir="$home/data" --bind-address=127.0.0.1 --port="$port" \
    --socket=mysql.sock --skip-name-resolve --max-connections=300 --init-file="$home/init.sql" \
    --character-set-server=utf8mb4 --innodb-buffer-pool-size="${buffer_mb}M" --max-allowed-packet=64M \
    --default-time-zone=+05:45
}
