# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.
# Takes TLS connections only. The authority that signed its certificate is ca.pem, in its folder.

# shellcheck source=/dev/null
source "$scripts/servers.d/postgres.sh"

serve() {
  make_certificate
  echo 'hostssl all all 127.0.0.1/32 scram-sha-256' >"$home/hba.conf"
  serve_postgres -c ssl=on -c ssl_cert_file="$home/server.pem" -c ssl_key_file="$home/server.key" \
    -c hba_file="$home/hba.conf"
}
