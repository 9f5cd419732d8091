# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.
# Takes TLS connections only. The authority that signed its certificate is ca.pem, in its folder.

# shellcheck source=/dev/null
source "$scripts/servers.d/mysql.sh"

serve() {
  make_certificate
  serve_mysql --require-secure-transport --ssl-cert="$home/server.pem" --ssl-key="$home/server.key"
}
