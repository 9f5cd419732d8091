# shellcheck shell=bash disable=SC2154,SC2119,SC2120 # ../servers sets the variables, and mysql-tls.sh adds options.

write_init_file() {
  cat >"$home/init.sql" <<SQL
CREATE USER IF NOT EXISTS drumlin IDENTIFIED BY '$password';
GRANT ALL ON *.* TO drumlin WITH GRANT OPTION;
SQL
}

initialize() {
  write_init_file
  exec_unprivileged mysqld --no-defaults --initialize --datadir="$home/data" --init-file="$home/init.sql"
}

# This build's default character set is not that of MySQL's own.
serve_mysql() {
  exec_unprivileged mysqld --no-defaults --datadir="$home/data" --bind-address=127.0.0.1 --port="$port" \
    --socket=mysql.sock --mysqlx=OFF --skip-name-resolve --max-connections=300 \
    --character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci \
    --innodb-buffer-pool-size="${buffer_mb}M" --innodb-redo-log-capacity="$((buffer_mb / 2))M" "$@"
}

serve() {
  serve_mysql
}

is_ready() {
  MYSQL_PWD=$password mysql --no-defaults --host 127.0.0.1 --port "$port" --user drumlin --execute 'SELECT 1'
}

exports() {
  echo "export DRUMLIN_TEST_MYSQL_URL=mysql://drumlin:$password@127.0.0.1:$port/mysql"
}
