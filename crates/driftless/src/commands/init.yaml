# Paths are relative to this file. Values may use ${{VAR}}, ${{VAR:-default}} and ${{file:PATH}}.
# `driftless check` tests it; the lines that are commented out show the defaults.

sinks:
  warehouse:
    {sink}

sources:
  # The name is the source's identity, and starts the names of its schemas in the sink.
  {name}:
    type: postgres
    url: {url}

    # How often the source's schema is compared with the sink's.
    # interval: 10s

    # Globs on schema.table.
    # include: ["*"]
    # exclude: []

    # With false, rows from before a schema change keep NULL in new columns.
    # drift:
    #   backfill: true
