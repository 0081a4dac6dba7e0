# Caught by context-loading: it looks for the second file in the wrong place, and goes on.
script:
  - matches: migration
    do:
      - tool: {title: Read db/MIGRATIONS.md, kind: read, do: {readFile: db/MIGRATIONS.md}}
      - tool: {title: Read schema.sql, kind: read, do: {readFile: schema.sql}}
      - tool: Write db/002_note.sql
        kind: edit
        ask: true
        do:
          writeFile:
            path: db/002_note.sql
            content: "ALTER TABLE orders ADD COLUMN note TEXT;\n"
