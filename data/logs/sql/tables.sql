PRAGMA journal_mode = OFF;
-- `alone` stands for the user if the log names none. A chat `within` a trace is a call to a model.
CREATE TABLE chats (user TEXT, session TEXT, alone TEXT, at REAL, trace TEXT, within INTEGER);
-- Each chat's messages, under its rowid. They are apart so that naming the users rewrites little.
CREATE TABLE contents (chat BLOB);
CREATE TABLE openings (digest TEXT PRIMARY KEY, length INTEGER, chat TEXT) WITHOUT ROWID;
