BEGIN TRANSACTION;
CREATE TABLE palette_calls (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	at DOUBLE NOT NULL, 
	tenant TEXT NOT NULL, 
	conversation TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	number INTEGER, 
	"query" TEXT, 
	is_direct BOOLEAN NOT NULL, 
	is_baseline BOOLEAN DEFAULT 0 NOT NULL, 
	is_pending BOOLEAN DEFAULT 0 NOT NULL
);
INSERT INTO "palette_calls" VALUES(1,1.79890042342716383939e+09,'[]','715417484a2148edb9131f48b750c55f','resize',1,'thumbnail',0,0,0);
INSERT INTO "palette_calls" VALUES(2,1.79890042342819190027e+09,'["acme"]','e07586f23ff64ba780041ab427e1cc5e','bash',1,'terminal',0,0,0);
INSERT INTO "palette_calls" VALUES(3,1.79890042342951726912e+09,'["globex"]','63fed99a3f7a4e9093703612a255009b','send_mail',1,'letter',0,0,0);
INSERT INTO "palette_calls" VALUES(4,1.79890042343050909042e+09,'["viewers", "globex"]','8eaac42290db42ceb65fb7fc4fe15e6a','post_message',1,'slack',0,0,0);
CREATE TABLE palette_catalogs (
	tenant TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	sizes JSON NOT NULL, 
	PRIMARY KEY (tenant)
);
INSERT INTO "palette_catalogs" VALUES('global',1.79890042342618513108e+09,'{"read": 91, "bash": 99, "send_mail": 112, "post_message": 111, "resize": 96, "book_room": 107}');
INSERT INTO "palette_catalogs" VALUES('["globex"]',1.79890042342896628374e+09,'{"globex_payroll": 89}');
INSERT INTO "palette_catalogs" VALUES('["viewers", "globex"]',1.79890042342993116374e+09,'{"globex_payroll": 89}');
CREATE TABLE palette_journal (
	version INTEGER NOT NULL, 
	revision BIGINT NOT NULL
);
INSERT INTO "palette_journal" VALUES(2,2);
CREATE TABLE palette_lessons (
	slot INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	lesson TEXT, 
	PRIMARY KEY (slot)
);
INSERT INTO "palette_lessons" VALUES(0,2,'["[]", "thumbnail", [[1798900423.4271638, "715417484a2148edb9131f48b750c55f", {"resize": 0.6}]]]');
INSERT INTO "palette_lessons" VALUES(1,2,'["[\"acme\"]", "terminal", [[1798900423.428192, "e07586f23ff64ba780041ab427e1cc5e", {"bash": 0.6}]]]');
INSERT INTO "palette_lessons" VALUES(2,2,'["[\"globex\"]", "letter", [[1798900423.4295173, "63fed99a3f7a4e9093703612a255009b", {"send_mail": 0.6}]]]');
INSERT INTO "palette_lessons" VALUES(3,2,'["[\"viewers\", \"globex\"]", "slack", [[1798900423.430509, "8eaac42290db42ceb65fb7fc4fe15e6a", {"post_message": 0.6}]]]');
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
INSERT INTO "palette_searches" VALUES(1.79890042342612886433e+09,'[]','715417484a2148edb9131f48b750c55f',1,'thumbnail',1,'[]','[]',170);
INSERT INTO "palette_searches" VALUES(1.79890042342636489874e+09,'[]','715417484a2148edb9131f48b750c55f',2,'',0,'["resize"]','[]',130);
INSERT INTO "palette_searches" VALUES(1.79890042342768263815e+09,'["acme"]','e07586f23ff64ba780041ab427e1cc5e',1,'terminal',1,'[]','[]',169);
INSERT INTO "palette_searches" VALUES(1.79890042342782354358e+09,'["acme"]','e07586f23ff64ba780041ab427e1cc5e',2,'',0,'["bash"]','[]',131);
INSERT INTO "palette_searches" VALUES(1.79890042342893505091e+09,'["globex"]','63fed99a3f7a4e9093703612a255009b',1,'letter',1,'[]','[]',167);
INSERT INTO "palette_searches" VALUES(1.79890042342911124226e+09,'["globex"]','63fed99a3f7a4e9093703612a255009b',2,'',0,'["send_mail"]','[]',149);
INSERT INTO "palette_searches" VALUES(1.79890042342988562586e+09,'["viewers", "globex"]','8eaac42290db42ceb65fb7fc4fe15e6a',1,'slack',1,'[]','[]',166);
INSERT INTO "palette_searches" VALUES(1.79890042343006658557e+09,'["viewers", "globex"]','8eaac42290db42ceb65fb7fc4fe15e6a',2,'',0,'["post_message"]','[]',151);
CREATE TABLE palette_tombstones (
	name_hash TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	revision BIGINT NOT NULL
);
CREATE INDEX ix_palette_searches_conversation ON palette_searches (conversation);
CREATE INDEX ix_palette_searches_at ON palette_searches (at);
CREATE INDEX ix_palette_calls_at ON palette_calls (at);
CREATE INDEX ix_palette_calls_conversation ON palette_calls (conversation);
CREATE INDEX ix_palette_lessons_revision ON palette_lessons (revision);
CREATE INDEX ix_palette_tombstones_revision ON palette_tombstones (revision);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('palette_calls',4);
COMMIT;
