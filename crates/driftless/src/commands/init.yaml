# Paths are relative to this file. Values may use ${{VAR}}, ${{VAR:-default}} and ${{file:PATH}}.
# `driftless check` tests it; the lines that are commented out show the defaults.

sinks:
  warehouse:
    {sink}

sources:
  # The name is the source's identity, and starts the names of its schemas in the sink.
  {name}:
    {source}

    # How often the source's schema is compared with the sink's.
    # interval: 10s

    # Globs on schema.table.
    # include: ["*"]
    # exclude: []

    # What to do when the schema changes. `hold` stops the table until `driftless schema approve`.
    # drift:
    #   on_new_column: add        # add | ignore | hold
    #   on_dropped_column: keep   # keep | clear | drop | hold
    #   on_rename: add            # add | alias | rename | hold
    #   on_type_change: widen     # widen | widen_in_family | hold
