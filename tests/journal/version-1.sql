BEGIN TRANSACTION;
CREATE TABLE palette_calls (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	at DOUBLE NOT NULL,
	tenant TEXT NOT NULL,
	conversation TEXT NOT NULL,
	tool TEXT NOT NULL,
	number INTEGER,
	"query" TEXT,
	is_direct BOOLEAN NOT NULL
);
INSERT INTO "palette_calls" VALUES(1,1.79858995583991909021e+09,'[]','ed4ef727be154a15981f48e0b457b1dd','resize',1,'thumbnail',0);
CREATE TABLE palette_catalogs (
	tenant TEXT NOT NULL,
	at DOUBLE NOT NULL,
	sizes JSON NOT NULL,
	PRIMARY KEY (tenant)
);
INSERT INTO "palette_catalogs" VALUES('global',1.79858995583366250989e+09,'{"resize": 81}');
CREATE TABLE palette_journal (
	version INTEGER NOT NULL,
	deletions INTEGER NOT NULL
);
INSERT INTO "palette_journal" VALUES(1,0);
CREATE TABLE palette_searches (
	at DOUBLE NOT NULL,
	tenant TEXT NOT NULL,
	conversation TEXT NOT NULL,
	number INTEGER NOT NULL,
	"query" TEXT NOT NULL,
	is_query BOOLEAN NOT NULL,
	loaded JSON NOT NULL,
	listed JSON NOT NULL,
	bytes INTEGER NOT NULL
);
INSERT INTO "palette_searches" VALUES(1.7985899558335921764e+09,'[]','ed4ef727be154a15981f48e0b457b1dd',1,'thumbnail',1,'[]','[]',170);
INSERT INTO "palette_searches" VALUES(1.79858995583447098731e+09,'[]','ed4ef727be154a15981f48e0b457b1dd',2,'',0,'["resize"]','[]',118);
CREATE INDEX ix_palette_searches_at ON palette_searches (at);
CREATE INDEX ix_palette_calls_at ON palette_calls (at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('palette_calls',1);
COMMIT;
