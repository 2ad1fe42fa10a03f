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
INSERT INTO "palette_calls" VALUES(1,1.79877928628690052031e+09,'[]','9d81dc369e984561b03025c6fa4ba0a5','resize',1,'thumbnail',0);
INSERT INTO "palette_calls" VALUES(2,1.79877928628879261022e+09,'[]','44887a543af74a919d316e72cb47513b','resize',1,'scale image',1);
INSERT INTO "palette_calls" VALUES(3,1798779286.29081,'["acme"]','f15d24659a124af08b1b749307a01479','bash',1,'terminal',0);
CREATE TABLE palette_catalogs (
	tenant TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	sizes JSON NOT NULL, 
	PRIMARY KEY (tenant)
);
INSERT INTO "palette_catalogs" VALUES('global',1.79877928628379607197e+09,'{"read": 91, "bash": 99, "send_mail": 112, "post_message": 111, "resize": 96, "book_room": 107}');
INSERT INTO "palette_catalogs" VALUES('["acme"]',1.79877928628986907006e+09,'{"acme_payroll": 87}');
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
INSERT INTO "palette_searches" VALUES(1.79877928628374052048e+09,'[]','9d81dc369e984561b03025c6fa4ba0a5',1,'thumbnail',1,'[]','[]',170);
INSERT INTO "palette_searches" VALUES(1.79877928628406262394e+09,'[]','9d81dc369e984561b03025c6fa4ba0a5',2,'',0,'["resize"]','[]',148);
INSERT INTO "palette_searches" VALUES(1.79877928628788280487e+09,'[]','44887a543af74a919d316e72cb47513b',1,'scale image',1,'["resize"]','[]',148);
INSERT INTO "palette_searches" VALUES(1.79877928628802299503e+09,'[]','44887a543af74a919d316e72cb47513b',2,'',0,'["resize"]','[]',41);
INSERT INTO "palette_searches" VALUES(1.79877928628983902933e+09,'["acme"]','f15d24659a124af08b1b749307a01479',1,'terminal',1,'[]','[]',169);
INSERT INTO "palette_searches" VALUES(1.79877928629011917113e+09,'["acme"]','f15d24659a124af08b1b749307a01479',2,'',0,'["bash"]','[]',154);
CREATE INDEX ix_palette_searches_at ON palette_searches (at);
CREATE INDEX ix_palette_calls_at ON palette_calls (at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('palette_calls',3);
COMMIT;
