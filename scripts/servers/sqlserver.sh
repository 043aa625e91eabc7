# The SQL Server tests start a model of the server by themselves, unless DRIFTLESS_TEST_SQLSERVER names a real one as
# sqlserver://sa:password@host:port. Either way, they also question it with FreeTDS's client.
# shellcheck shell=bash

have tsql || install_packages freetds-bin
