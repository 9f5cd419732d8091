# shellcheck shell=bash disable=SC2154 # ../servers sets the variables, and ../test-trino says where Trino is.

initialize() {
  mkdir -p "$home/etc/catalog" "$home/metastore" "$home/plugin"
  ln -s "$DRUMLIN_TEST_TRINO/opt/trino-server/plugin/hive" "$home/plugin/hive"
}

# With a Hive catalog that reads MinIO, which must have started, and folders.
serve() {
  cat >"$home/etc/config.properties" <<TEXT
node.environment=test
node.bind-ip=127.0.0.1
node.internal-address=127.0.0.1
http-server.http.port=$port
discovery.uri=http://127.0.0.1:$port
TEXT
  cat >"$home/etc/catalog/hive.properties" <<TEXT
connector.name=hive
hive.metastore=file
hive.metastore.catalog.dir=file://$home/metastore
hive.security=allow-all
hive.s3.endpoint=http://127.0.0.1:$(<"$dir/minio.port")
hive.s3.region=us-east-1
hive.s3.path-style-access=true
hive.s3.aws-access-key=drumlin
hive.s3.aws-secret-key=$password
TEXT
  cd "$home" || exit
  AWS_EC2_METADATA_DISABLED=true exec "$DRUMLIN_TEST_TRINO/bin/java" -Dconfig="$home/etc/config.properties" \
    -Xmx2G -XX:TieredStopAtLevel=1 -Djdk.attach.allowAttachSelf=true -Duser.timezone=UTC -Dfile.encoding=UTF-8 \
    -cp "$DRUMLIN_TEST_TRINO/opt/trino-server/lib/*" io.trino.server.TrinoServer
}

is_ready() {
  curl --silent --noproxy '*' "http://127.0.0.1:$port/v1/info" | grep '"starting":false'
}

exports() {
  echo "export DRUMLIN_TEST_TRINO_URL=http://127.0.0.1:$port"
}
