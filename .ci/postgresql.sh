# shellcheck shell=bash
# Functions for a temporary PostgreSQL server on loopback. They need PYTHON, and Debian's packages.

find_postgresql_bin() {
  compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1 | xargs -r dirname
}

install_postgresql() {
  local apt_get=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ((EUID != 0)); then apt_get=(sudo "${apt_get[@]}"); fi
  "${apt_get[@]}" update
  "${apt_get[@]}" install --no-install-recommends postgresql >/dev/null
}

# Runs a PostgreSQL program in the server's directory. The server does not start as root.
run_postgresql_program() {
  local command=("$postgresql_bin/$1" "${@:2}")
  if ((EUID == 0)); then command=(runuser -u postgres -- "${command[@]}"); fi
  (cd "$postgresql_directory" && "${command[@]}")
}

# Installs the server if it is absent, starts it on a free port, and exports TREECORE_TEST_POSTGRESQL.
start_postgresql() {
  if ! postgresql_bin=$(find_postgresql_bin); then
    install_postgresql
    postgresql_bin=$(find_postgresql_bin)
  fi
  local port password
  port=$("$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  password=$("$PYTHON" -c 'import secrets; print(secrets.token_hex())')
  postgresql_directory=$(mktemp -d /tmp/treecore-postgresql.XXXXXX) # TMPDIR may be private to root
  echo "$password" >"$postgresql_directory/password"
  if ((EUID == 0)); then chown -R postgres "$postgresql_directory"; fi

  run_postgresql_program initdb --pgdata=data --username=treecore --auth=password --pwfile=password \
    --encoding=UTF8 --locale=C.UTF-8 --no-sync >/dev/null
  if ! run_postgresql_program pg_ctl start --pgdata=data --log=server.log --silent --wait \
    --options="-h 127.0.0.1 -p $port -c unix_socket_directories= -c fsync=off"; then
    cat "$postgresql_directory/server.log" >&2
    return 1
  fi
  export TREECORE_TEST_POSTGRESQL="host=127.0.0.1 port=$port user=treecore password=$password dbname=postgres"
  "$postgresql_bin/psql" -XAt -d "$TREECORE_TEST_POSTGRESQL" -c 'SELECT version()'
}

# Stops the server if it runs, and deletes its directory.
stop_postgresql() {
  if [[ -z ${postgresql_directory:-} ]]; then return; fi
  if [[ -e $postgresql_directory/data/postmaster.pid ]]; then
    run_postgresql_program pg_ctl stop --pgdata=data --mode=immediate --silent || true
  fi
  rm -rf "$postgresql_directory"
}
