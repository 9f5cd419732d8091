# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.

initialize() {
  cat >"$home/init.sql" <<SQL
CREATE USER drumlin IDENTIFIED BY '$password';
GRANT ALL ON *.* TO drumlin WITH GRANT OPTION;
SQL
  exec_unprivileged mysqld --no-defaults --initialize --datadir="$home/data" --init-file="$home/init.sql"
}

# This build's default character set is not that of MySQL's own.
serve() {
  exec_unprivileged mysqld --no-defaults --datadir="$home/data" --bind-address=127.0.0.1 --port="$port" \
    --socket=mysql.sock --mysqlx=OFF --skip-name-resolve --max-connections=300 \
    --character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci \
    --innodb-buffer-pool-size="${buffer_mb}M" --innodb-redo-log-capacity="$((buffer_mb / 2))M"
}

is_ready() {
  MYSQL_PWD=$password mysql --no-defaults --host 127.0.0.1 --port "$port" --user drumlin --execute 'SELECT 1'
}

exports() {
  echo "export DRUMLIN_TEST_MYSQL_URL=mysql://drumlin:$password@127.0.0.1:$port/mysql"
}
