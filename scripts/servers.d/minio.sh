# shellcheck shell=bash disable=SC2154 # ../servers sets the variables.

bucket=drumlin-test

initialize() {
  mkdir "$home/data"
}

serve() {
  # One key, named "archive", stands in for KMS.
  MINIO_KMS_SECRET_KEY=archive:$(printf %32s "$password" | base64) \
    MINIO_ROOT_USER=drumlin MINIO_ROOT_PASSWORD=$password MINIO_UPDATE=off MINIO_BROWSER=off \
    exec minio server "$home/data" --address "127.0.0.1:$port" --certs-dir "$home/certs"
}

is_ready() {
  MC_HOST_minio=http://drumlin:$password@127.0.0.1:$port mc --config-dir "$home/mc" mb --ignore-existing "minio/$bucket"
}

exports() {
  cat <<TEXT
export DRUMLIN_TEST_S3_BUCKET=$bucket
export AWS_ENDPOINT_URL=http://127.0.0.1:$port
export AWS_ACCESS_KEY_ID=drumlin
export AWS_SECRET_ACCESS_KEY=$password
export AWS_REGION=us-east-1
export AWS_EC2_METADATA_DISABLED=true
TEXT
}
