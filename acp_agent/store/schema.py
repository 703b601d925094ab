"""The format of the database. To change it, append a migration; never edit one that has shipped."""

APPLICATION_ID = 0x41435041  # "ACPA"

_VERSION_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    """CREATE TABLE sessions (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        project BLOB NOT NULL,                 -- the real path of the cwd
        updated INTEGER NOT NULL,              -- microseconds since 1970
        prompted INTEGER NOT NULL DEFAULT 0,
        revision INTEGER NOT NULL DEFAULT 0,   -- counts the writes to the transcript and the context
        indexed INTEGER NOT NULL DEFAULT 0,    -- the last entry that search has seen
        fields BLOB NOT NULL
    )""",
    "CREATE INDEX sessions_by_time ON sessions (prompted, updated)",
    "CREATE INDEX sessions_by_project ON sessions (project, prompted, updated)",
    """CREATE TABLE prefixes (
        session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
        body BLOB NOT NULL
    )""",
    """CREATE TABLE entries (                  -- the transcript, which only grows
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        time INTEGER NOT NULL,
        message_id TEXT,
        body BLOB NOT NULL
    )""",
    "CREATE INDEX entries_by_session ON entries (session)",
    """CREATE TABLE context (                  -- what the model is given, in the order of the keys
        key INTEGER PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        entry INTEGER,                         -- NULL for a message that compaction made
        body BLOB                              -- NULL where it equals the entry's
    )""",
    "CREATE INDEX context_by_session ON context (session)",
    """CREATE TABLE open_calls (               -- calls whose result is not in the transcript yet
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        call_id TEXT NOT NULL,
        stage TEXT NOT NULL,                   -- proposed, awaiting, started or ended
        body BLOB NOT NULL,
        PRIMARY KEY (session, call_id)
    )""",
    "CREATE VIRTUAL TABLE search USING fts5 (text, tokenize = 'porter unicode61')",  # rowid is an entry's key
)

# Every record of version 1 is a valid one of version 2, in which a file's text may also be a list of chunks.
_VERSION_2 = (
    """CREATE TABLE chunks (                   -- pieces of the texts of file changes
        key INTEGER PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        digest BLOB NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (session, digest)
    )""",
    """CREATE TABLE prompts (                  -- where each of the latest prompts began
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        context_length INTEGER NOT NULL,
        start BLOB NOT NULL,
        rewound_to INTEGER,                    -- the first of the prompts that were rewound together
        redo BLOB                              -- set on that first one
    )""",
    "CREATE INDEX prompts_by_session ON prompts (session)",
    """CREATE TABLE old_context (              -- rows that `context` once had
        key INTEGER PRIMARY KEY,
        prompt INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
        for_redo INTEGER NOT NULL,
        entry INTEGER,
        body BLOB
    )""",
    "CREATE INDEX old_context_by_prompt ON old_context (prompt)",
    """CREATE TABLE subagent_messages (
        key INTEGER PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        card_id TEXT NOT NULL,
        body BLOB NOT NULL
    )""",
    "CREATE INDEX subagent_messages_by_card ON subagent_messages (session, card_id)",
)

_VERSION_3 = (
    """CREATE TABLE unsent (                   -- prompts that arrived during a run, until they are in the transcript
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        message_id TEXT NOT NULL,
        body BLOB NOT NULL,
        PRIMARY KEY (session, message_id)
    )""",
)

# The statements at index N take a database from version N to N + 1.
MIGRATIONS: list[tuple[str, ...]] = [_VERSION_1, _VERSION_2, _VERSION_3]
