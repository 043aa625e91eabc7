# Starts two MariaDB servers with row binlogs and TLS, unless DRIFTLESS_TEST_MYSQL and DRIFTLESS_TEST_MYSQL_STANDBY name
# a superuser's URL on two local ones. The tests reset their binlogs. MYSQLD names MySQL's mysqld, to run on that instead.
# shellcheck shell=bash disable=SC2154

start_mysql() {
  local home=$scratch/mysql server=${MYSQLD:-} id
  if [ -z "$server" ]; then
    have mariadb-install-db || install_packages mariadb-server
    server=$(PATH=$PATH:/usr/sbin command -v mariadbd)
  fi

  mkdir "$home"
  make_certificates "$home" -newkey rsa:2048

  local common=(--no-defaults --user="$(id -un)") flavour=() urls=() pids=()
  if [ -n "${MYSQLD:-}" ]; then
    "$server" "${common[@]}" --datadir="$home/1" --initialize-insecure 2>"$home/log" || die "$(cat "$home/log")"
    # Each server makes its own UUID.
    rm "$home/1/auto.cnf"
    flavour=(--mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency=ON --performance-schema=OFF)
  else
    mariadb-install-db "${common[@]}" --datadir="$home/1" --auth-root-authentication-method=normal --skip-test-db \
      >"$home/log" 2>&1 || die "$(cat "$home/log")"
  fi
  cp -r "$home/1" "$home/2"

  for id in 1 2; do
    local port
    port=$(free_port)
    "$server" "${common[@]}" "${flavour[@]}" --datadir="$home/$id" --bind-address=127.0.0.1 --port="$port" \
      --socket="$home/$id.socket" --server-id="$id" --log-bin=binlog --binlog-format=ROW --log-slave-updates \
      --default-time-zone=+05:30 --character-set-server=utf8mb4 --sync-binlog=0 --innodb-flush-log-at-trx-commit=0 \
      --ssl-ca="$home/authority.pem" --ssl-cert="$home/server.pem" --ssl-key="$home/server.key" \
      >"$home/$id.log" 2>&1 &
    pids+=($!)
    on_exit stop_mysql $!
    urls+=("mysql://root@127.0.0.1:$port")
    until [ -S "$home/$id.socket" ]; do
      kill -0 "${pids[-1]}" 2>/dev/null || die "$(cat "$home/$id.log")"
      sleep 0.1
    done
  done
  export DRIFTLESS_TEST_MYSQL=${urls[0]} DRIFTLESS_TEST_MYSQL_STANDBY=${urls[1]}
  export DRIFTLESS_TEST_MYSQL_AUTHORITY=$home/authority.pem
}

stop_mysql() { kill -KILL "$1" && wait "$1"; } 2>/dev/null

[ -n "${DRIFTLESS_TEST_MYSQL:-}" ] || start_mysql
