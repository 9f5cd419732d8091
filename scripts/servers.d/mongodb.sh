# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.

initialize() {
  mkdir "$home/data"
}

serve() {
  exec mongod --dbpath "$home/data" --bind_ip 127.0.0.1 --port "$port" --nounixsocket --quiet \
    --wiredTigerCacheSizeGB 0.25 --setParameter diagnosticDataCollectionEnabled=false
}

# It opens its port only once it takes commands.
is_ready() {
  (: <>"/dev/tcp/127.0.0.1/$port")
}

exports() {
  echo "export DRUMLIN_TEST_MONGODB_URL=mongodb://127.0.0.1:$port/"
}
