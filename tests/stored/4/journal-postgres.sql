CREATE TABLE public.palette_calls (
    id bigint NOT NULL,
    at double precision NOT NULL,
    tenant text NOT NULL,
    conversation text NOT NULL,
    tool text NOT NULL,
    number integer,
    query text,
    is_direct boolean NOT NULL,
    is_baseline boolean DEFAULT false NOT NULL,
    is_pending boolean DEFAULT false NOT NULL
);
CREATE SEQUENCE public.palette_calls_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.palette_calls_id_seq OWNED BY public.palette_calls.id;
CREATE TABLE public.palette_catalogs (
    tenant text NOT NULL,
    at double precision NOT NULL,
    sizes json NOT NULL
);
CREATE TABLE public.palette_journal (
    version integer NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.palette_lessons (
    slot integer NOT NULL,
    revision bigint NOT NULL,
    lesson text
);
CREATE TABLE public.palette_searches (
    at double precision NOT NULL,
    tenant text NOT NULL,
    conversation text NOT NULL,
    number integer NOT NULL,
    query text NOT NULL,
    is_query boolean NOT NULL,
    loaded json NOT NULL,
    listed json NOT NULL,
    bytes integer NOT NULL
);
CREATE TABLE public.palette_tombstones (
    name_hash text NOT NULL,
    at double precision NOT NULL,
    revision bigint NOT NULL
);
ALTER TABLE ONLY public.palette_calls ALTER COLUMN id SET DEFAULT nextval('public.palette_calls_id_seq'::regclass);
INSERT INTO public.palette_calls VALUES (1, 1798900424.4144642, '[]', '82e6e3c4bd8243ada3fb274114626320', 'resize', 1, 'thumbnail', false, false, false);
INSERT INTO public.palette_calls VALUES (2, 1798900424.4154243, '["acme"]', 'b7e2d030e19a4153a287e3ba03e58c00', 'bash', 1, 'terminal', false, false, false);
INSERT INTO public.palette_calls VALUES (3, 1798900424.4164345, '["globex"]', '08cf7939a2054bab806912274c3b19ce', 'send_mail', 1, 'letter', false, false, false);
INSERT INTO public.palette_calls VALUES (4, 1798900424.4180791, '["viewers", "globex"]', '68879d2691604a4abf8ed041b1aa377b', 'post_message', 1, 'slack', false, false, false);
INSERT INTO public.palette_catalogs VALUES ('global', 1798900424.4133952, '{"read": 91, "bash": 99, "send_mail": 112, "post_message": 111, "resize": 96, "book_room": 107}');
INSERT INTO public.palette_catalogs VALUES ('["globex"]', 1798900424.4159667, '{"globex_payroll": 89}');
INSERT INTO public.palette_catalogs VALUES ('["viewers", "globex"]', 1798900424.4167945, '{"globex_payroll": 89}');
INSERT INTO public.palette_journal VALUES (2, 2);
INSERT INTO public.palette_lessons VALUES (0, 2, '["[]", "thumbnail", [[1798900424.4144642, "82e6e3c4bd8243ada3fb274114626320", {"resize": 0.6}]]]');
INSERT INTO public.palette_lessons VALUES (1, 2, '["[\"acme\"]", "terminal", [[1798900424.4154243, "b7e2d030e19a4153a287e3ba03e58c00", {"bash": 0.6}]]]');
INSERT INTO public.palette_lessons VALUES (2, 2, '["[\"globex\"]", "letter", [[1798900424.4164345, "08cf7939a2054bab806912274c3b19ce", {"send_mail": 0.6}]]]');
INSERT INTO public.palette_lessons VALUES (3, 2, '["[\"viewers\", \"globex\"]", "slack", [[1798900424.4180791, "68879d2691604a4abf8ed041b1aa377b", {"post_message": 0.6}]]]');
INSERT INTO public.palette_searches VALUES (1798900424.4133358, '[]', '82e6e3c4bd8243ada3fb274114626320', 1, 'thumbnail', true, '[]', '[]', 170);
INSERT INTO public.palette_searches VALUES (1798900424.4136002, '[]', '82e6e3c4bd8243ada3fb274114626320', 2, '', false, '["resize"]', '[]', 130);
INSERT INTO public.palette_searches VALUES (1798900424.414923, '["acme"]', 'b7e2d030e19a4153a287e3ba03e58c00', 1, 'terminal', true, '[]', '[]', 169);
INSERT INTO public.palette_searches VALUES (1798900424.4150534, '["acme"]', 'b7e2d030e19a4153a287e3ba03e58c00', 2, '', false, '["bash"]', '[]', 131);
INSERT INTO public.palette_searches VALUES (1798900424.4159403, '["globex"]', '08cf7939a2054bab806912274c3b19ce', 1, 'letter', true, '[]', '[]', 167);
INSERT INTO public.palette_searches VALUES (1798900424.416083, '["globex"]', '08cf7939a2054bab806912274c3b19ce', 2, '', false, '["send_mail"]', '[]', 149);
INSERT INTO public.palette_searches VALUES (1798900424.4167695, '["viewers", "globex"]', '68879d2691604a4abf8ed041b1aa377b', 1, 'slack', true, '[]', '[]', 166);
INSERT INTO public.palette_searches VALUES (1798900424.4169528, '["viewers", "globex"]', '68879d2691604a4abf8ed041b1aa377b', 2, '', false, '["post_message"]', '[]', 151);
SELECT pg_catalog.setval('public.palette_calls_id_seq', 4, true);
ALTER TABLE ONLY public.palette_calls
    ADD CONSTRAINT palette_calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.palette_catalogs
    ADD CONSTRAINT palette_catalogs_pkey PRIMARY KEY (tenant);
ALTER TABLE ONLY public.palette_lessons
    ADD CONSTRAINT palette_lessons_pkey PRIMARY KEY (slot);
CREATE INDEX ix_palette_calls_at ON public.palette_calls USING btree (at);
CREATE INDEX ix_palette_calls_conversation ON public.palette_calls USING btree (conversation);
CREATE INDEX ix_palette_lessons_revision ON public.palette_lessons USING btree (revision);
CREATE INDEX ix_palette_searches_at ON public.palette_searches USING btree (at);
CREATE INDEX ix_palette_searches_conversation ON public.palette_searches USING btree (conversation);
CREATE INDEX ix_palette_tombstones_revision ON public.palette_tombstones USING btree (revision);
