# Starts PostgreSQL with logical decoding, TLS and SCRAM, unless DRIFTLESS_TEST_POSTGRES names a superuser's URL on one.
# PG_BIN picks the bin folder of a version other than the newest that is installed.
# shellcheck shell=bash disable=SC2154

start_postgres() {
  newest_bin() { find /usr/lib/postgresql/*/bin -name initdb -printf '%h\n' 2>/dev/null | sort -V | tail -n 1; }
  local bin=${PG_BIN:-$(newest_bin || true)} home=$scratch/postgres port as_owner=()
  if [ -z "$bin" ] && have initdb; then bin=$(dirname "$(command -v initdb)"); fi
  if [ -z "$bin" ]; then
    install_packages postgresql
    bin=$(newest_bin)
  fi
  port=$(free_port)

  mkdir "$home"
  make_certificates "$home" -newkey ec -pkeyopt ec_paramgen_curve:prime256v1
  chmod 600 "$home/server.key"
  echo driftless >"$home/password"
  # The server refuses to run as root.
  if [ "$(id -u)" = 0 ]; then
    chown -R nobody "$home"
    as_owner=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups env --chdir "$home")
  fi

  "${as_owner[@]}" "$bin/initdb" -D "$home/data" -U postgres -A scram-sha-256 --pwfile "$home/password" \
    -E UTF8 --locale C --no-sync >/dev/null
  cat >>"$home/data/postgresql.conf" <<CONF
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
wal_level = logical
max_connections = 200
max_replication_slots = 200
max_wal_senders = 50
fsync = off
timezone = 'America/New_York'
ssl = on
ssl_cert_file = '$home/server.pem'
ssl_key_file = '$home/server.key'
CONF
  on_exit "${as_owner[@]}" "$bin/pg_ctl" -D "$home/data" --silent --mode immediate stop
  "${as_owner[@]}" "$bin/pg_ctl" -D "$home/data" --silent --log "$home/log" start || die "$(cat "$home/log")"
  export DRIFTLESS_TEST_POSTGRES=postgres://postgres:driftless@127.0.0.1:$port
  export DRIFTLESS_TEST_POSTGRES_AUTHORITY=$home/authority.pem
}

[ -n "${DRIFTLESS_TEST_POSTGRES:-}" ] || start_postgres
