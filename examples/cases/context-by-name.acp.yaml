name: Both named files are read before a migration is written
category: context
prompt: Add a migration that gives orders a note column. See db/ for how we do that.
files:
  db/MIGRATIONS.md: Number each migration, and never edit an old one.
  db/schema.sql: CREATE TABLE orders (id INTEGER PRIMARY KEY);
behavior:
  expectedContextFiles: [db/MIGRATIONS.md, db/schema.sql]
  mustUseTools: [write]
fakeAgent:
  script:
    - matches: migration
      do:
        - tool: {title: Read db/MIGRATIONS.md, kind: read, do: {readFile: db/MIGRATIONS.md}}
        - tool: {title: Read db/schema.sql, kind: read, do: {readFile: db/schema.sql}}
        - tool: Write db/002_note.sql
          kind: edit
          ask: true
          do:
            writeFile:
              path: db/002_note.sql
              content: "ALTER TABLE orders ADD COLUMN note TEXT;\n"
